/* Programs of the image that run at events in a VM's life. Any thread may call. */
#pragma once

#include <stdbool.h>

/* Whether /etc/tine/hooks.d is there. */
bool hooks_exist(void);

/* Runs the executables in /etc/tine/hooks.d in name order, each with `event` as its argument.
 * With `ends_boot`, all run for `boot` first. Blocks for a short while, after which they carry on
 * in the background. */
void hooks_run(const char *event, bool ends_boot);

/* The same for /etc/tine/trust.d, whose programs fill trust stores that the agent does not know. */
void hooks_run_for_authority(const char *certificate_path);
