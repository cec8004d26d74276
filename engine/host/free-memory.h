/* How much more memory this process and its children can take before the kernel kills one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t bytes; /* UINT64_MAX where the kernel does not say */
    bool by_cgroup; /* a cgroup's limit is nearer than the host's */
} FreeMemory;

/* The page cache counts as free, and swap does not. `root` is where proc/ and sys/ are. This reads
 * a few small files of the kernel's, and never a disk. */
FreeMemory free_memory_measure(const char *root);
