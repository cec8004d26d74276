/* Who owns what the host writes. */
#pragma once

#include <sys/stat.h>

#include "guest-agent/core/failure.h"

typedef struct {
    /* -1 leaves a new file to the agent's own user and group. */
    uid_t uid;
    gid_t gid;
    /* The host named it, so it also goes for what is replaced. */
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
