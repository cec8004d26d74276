#pragma once

#include "guest-agent/core/failure.h"

typedef struct {
    bool follow; /* if the top is a symlink */
    /* Gets the path of each entry whose name begins with ".git". May be NULL. */
    bool (*on_git_name)(const char *path, Failure *failure);
} SurveyOptions;

/* Reports `path` and all that is below it on the same mount. Changes the current folder. */
bool survey_files(const char *path, const SurveyOptions *options, Failure *failure);

/* The same for each tmpfs below `path`, but for those in /dev, /run and /sys. */
bool survey_memory_mounts(const char *path, const SurveyOptions *options, Failure *failure);

/* Reports what `path` leads to as the git_file `name`, if that is a regular file. */
bool survey_git_file(const char *path, const char *name, Failure *failure);
