/* The memory of another process. The engine reads and writes it as a debugger would. Where it may
 * not (under Yama, or in a container without SYS_PTRACE), it goes through /proc files that the
 * process itself has opened and passed on, which is slower. Calls block. One thread at a time may
 * use a ProcessMemory. */
#pragma once

#include <sys/types.h>

#include "snapshot/memory/image.h"
#include "snapshot/memory/mapper/protocol.h"

typedef struct ProcessMemory ProcessMemory;

/* Takes the descriptors that it needs out of `files`. The caller closes the rest. */
ProcessMemory *process_memory_open(pid_t pid, MapperProcFiles *files, GError **error);
void process_memory_free(ProcessMemory *memory);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProcessMemory, process_memory_free)

/* What /proc/PID/maps held at the opening, once. Free with g_free(). */
char *process_memory_take_maps(ProcessMemory *memory);

/* The ascending numbers, each a uint64_t, of the pages of a private mapping that were written. */
GArray *process_memory_list_written(ProcessMemory *memory, uint64_t address, uint64_t page_count,
                                    GError **error);

/* These two copy the pages of `set`, which are numbered from `address`, on all cores. */
bool process_memory_read(ProcessMemory *memory, uint64_t address, RamPages *set, GError **error);
bool process_memory_write(ProcessMemory *memory, uint64_t address, const RamPages *set,
                          GError **error);
