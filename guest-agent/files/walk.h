/* Visits a file, or a folder and all below it, to any depth. Below the top it follows no symlink,
 * and it passes over what is removed meanwhile. */
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include "guest-agent/files/path.h"

typedef struct {
    int parent;
    const char *name;
    struct stat status;
    Path path;     /* for messages: begins with the top's */
    Path relative; /* empty for the top */
} WalkEntry;

typedef bool (*Visit)(const WalkEntry *entry, void *data, Failure *failure);

typedef struct {
    const char *verb; /* for failures */
    bool follow;      /* if the top is a symlink */
    /* For every entry, a folder before what is in it. May be NULL. */
    Visit before;
    /* For every entry, a folder after what is in it. May be NULL. */
    Visit after;
    /* What is below the top and cannot be read is passed over, too. */
    bool lenient;
} Visitor;

/* `path` is what messages call `top`. */
bool walk(const AtPath *top, Path path, const Visitor *visitor, void *data, Failure *failure);

/* The next name but "." and "..". At the end, returns NULL with errno 0. */
const char *directory_next(DIR *directory);

/* Fails with errno set. */
DIR *directory_open(int parent, const char *name, bool follow);

bool status_is_same_file(const struct stat *first, const struct stat *second);

/* A FileInfo message, and room for a symlink's target. */
typedef struct {
    Agent__FileInfo message;
    char target[PATH_MAX];
} FileInfo;

/* Describes `name` in `parent`, whose status is known, under `path`, which is not copied. */
void file_info_fill(FileInfo *info, int parent, const char *name, const struct stat *status,
                    Path path);
