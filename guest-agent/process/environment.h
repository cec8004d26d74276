/* What every command starts with: the image's config, the variables that the host has preset, and
 * those of a login. The first two are files in the agent's home, so they outlast an agent and end
 * with a boot. */
#pragma once

#include "guest-agent/core/user.h"

/* The image's config, which comes in the initramfs. */
#define CONFIG_FILE "config"

/* For a starting agent. */
void config_load(void);

/* Empty if the image says nothing. It never changes, so any thread may call. */
const Agent__Config *config_get(void);

/* Replaces all preset variables in one step. Any thread may call. `text` is NAME=VALUE and a NUL
 * for each. */
bool presets_save(const char *text, size_t size, Failure *failure);

#define ENVIRONMENT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* The variables of `start`, over the presets, over the image's, over those that a login would set.
 * Returns NULL for a bad name. */
char **environment_new(const Agent__Start *start, const User *user, Failure *failure);

/* For scoped(). */
void environment_free(char ***environment);
