/* Who owns the files and folders that the host makes. Calls block. */
#pragma once

#include <sys/stat.h>

#include "guest-agent/core/failure.h"
#include "guest-agent/files/path.h"

typedef struct {
    /* -1 leaves a new file to the agent's own user and group. */
    uid_t uid;
    gid_t gid;
    /* The request named this owner, so it also applies to a file that replaces another. */
    bool is_named;
} Owner;

/* For a starting agent: the user that commands run as, which must outlast all requests. */
void owner_set_default(const char *user);

/* Worker thread. `name` is as user_find() takes it, so an empty one is root. */
bool owner_find(const char *name, Owner *owner, Failure *failure);

/* The same, but an empty name is the default. */
bool owner_choose(const char *name, Owner *owner, Failure *failure);

/* Gives its owner to `fd`, which was just made in `parent` and may be open with O_PATH. `replaced`
 * is NULL unless it is to take the place of another file. Fails with errno set. */
bool owner_give(const Owner *owner, int fd, int parent, const struct stat *replaced);

enum {
    FOLDER_MODE = 0755,
};

/* Makes a folder with exactly `mode`, plus an inherited set-group-id bit. Fails with errno set. A
 * symlink to a folder counts as one that exists. `owner` may be NULL, for the agent's own user. */
bool folder_make(const AtPath *at, mode_t mode, const Owner *owner, bool may_exist);

/* The same for each missing folder of `path`, as mkdir -p does. */
bool folder_make_all(Path path, const Owner *owner);
