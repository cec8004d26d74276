#pragma once

#include <sys/stat.h>

#include "guest-agent/files/place.h"

/* A FileInfo, and room for a symlink's target. */
typedef struct {
    Agent__FileInfo message;
    char target[PATH_MAX];
} Info;

/* Describes `name` in `parent`, whose status is known, under `path`, which is not copied. */
void info_fill(Info *info, int parent, const char *name, const struct stat *status, Path path);
