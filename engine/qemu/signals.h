/* A QEMU that does not answer, seen and ended from outside. Any thread may call these while the
 * machine exists, and they do not block. */
#pragma once

#include "engine/qemu/machine.h"

enum {
    /* For how long a frozen QEMU is waited for: a debugger may only be attaching. */
    FROZEN_PATIENCE_MS = 2000
};

/* Fails if a signal or a debugger has stopped the process. */
bool machine_check_not_frozen(const Machine *machine, GError **error);

/* Whoever waits for the machine then finds that it has ended. It still needs machine_kill(). */
void machine_cut_power(const Machine *machine);
