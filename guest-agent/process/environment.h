#pragma once

#include "guest-agent/core/user.h"

#define ENVIRONMENT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* The variables of `start`, over the presets, over the image's, over those that a login would set.
 * Returns NULL for a bad name. */
char **environment_new(const Agent__Start *start, const User *user, Failure *failure);

/* For scoped(). */
void environment_free(char ***environment);
