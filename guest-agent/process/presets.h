/* Variables that every command gets. They are kept in the agent's home, so they outlast an agent
 * and end with a boot. Any thread may call. */
#pragma once

#include <stdio.h>

#include "guest-agent/core/failure.h"

/* Replaces them all in one step. `text` is NAME=VALUE and a NUL for each. */
bool presets_save(const char *text, size_t size, Failure *failure);

/* That text, or NULL if there are none. */
FILE *presets_open(void);
