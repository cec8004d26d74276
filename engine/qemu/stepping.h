/* What only a machine that records or replays is asked. Calls block. */
#pragma once

#include "engine/qemu/machine.h"

/* Has the kernel kill the process when the descriptor that this returns is closed, as it is when
 * the engine dies. No later engine could take such a machine over. */
int machine_tether(Machine *machine, GError **error);

/* Before QEMU starts: makes its empty log, and returns that open. */
int machine_make_log(Machine *machine, bool writable, GError **error);

/* These two fail with TINE_ERROR_TIMEOUT if QEMU is silent for `timeout_ms`. */
bool machine_count_instructions(Machine *machine, unsigned timeout_ms, uint64_t *count,
                                GError **error);
bool machine_is_paused(Machine *machine, unsigned timeout_ms, bool *paused, GError **error);

/* Returns once QEMU has exited by itself, which is when it completes its log. */
bool machine_quit(Machine *machine, GError **error);

/* Such as "7.2.22". Free with g_free(). */
char *machine_qemu_version(Machine *machine);
