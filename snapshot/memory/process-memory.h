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

/* Between these two, the kernel notes which pages are written after they were protected, and the
 * process never waits for us. The first returns false where that cannot be had: before Linux 6.7,
 * or where a container forbids userfaultfd. */
bool process_memory_start_tracking(ProcessMemory *memory, uint64_t address, uint64_t page_count);
void process_memory_stop_tracking(ProcessMemory *memory, uint64_t address, uint64_t page_count);

/* Meanwhile: the written pages that are not protected. With `protect`, they are protected now. */
GArray *process_memory_list_unprotected(ProcessMemory *memory, uint64_t address,
                                        uint64_t page_count, bool protect, GError **error);

/* These two copy the pages of `set`, which are numbered from `address`, on all cores. */
bool process_memory_read(ProcessMemory *memory, uint64_t address, RamPages *set, GError **error);
bool process_memory_write(ProcessMemory *memory, uint64_t address, const RamPages *set,
                          GError **error);
