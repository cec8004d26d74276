/* The memory of another process. The engine reaches it as a debugger would. Where it may not (under
 * Yama, or in a container without SYS_PTRACE), it goes through files that the process itself has
 * opened and lent, which is slower. Calls block. */
#pragma once

#include <sys/types.h>

#include "snapshot/memory/image.h"
#include "snapshot/memory/mapper/protocol.h"

typedef struct Reach Reach;

/* Takes from `loan` what it needs. */
Reach *reach_open(pid_t pid, MapperLoan *loan, GError **error);
void reach_free(Reach *reach);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Reach, reach_free)

/* What /proc/PID/maps held at the opening, once. Free with g_free(). */
char *reach_take_maps(Reach *reach);

/* The ascending numbers, each a uint64_t, of the pages of a private mapping that were written. */
GArray *reach_list_written(Reach *reach, uint64_t address, uint64_t page_count, GError **error);

/* These two copy the pages of `set`, which are numbered from `address`, on all cores. */
bool reach_read(Reach *reach, uint64_t address, RamPages *set, GError **error);
bool reach_write(Reach *reach, uint64_t address, const RamPages *set, GError **error);
