#pragma once

/* Runs the executables in /etc/tine/hooks.d in name order, each with `event` as its argument.
 * Blocks for a short while, after which they carry on in the background. */
void hooks_run(const char *event);
