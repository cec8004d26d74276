/* What the image says about its programs. It comes in the initramfs and is kept in the agent's
 * home, so it outlasts an agent. */
#pragma once

#include "guest-agent/wire/agent.pb-c.h"

#define CONFIG_FILE "config"

/* For a starting agent. */
void config_load(void);

/* Empty if the image says nothing. It never changes, so any thread may call. */
const Agent__Config *config_get(void);
