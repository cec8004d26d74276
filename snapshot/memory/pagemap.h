/* Which pages of a private file mapping another process has written: those that are present or
 * swapped, and no longer backed by the file. Calls block. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* `fd` is of /proc/PID/pagemap. Appends ascending page numbers, each a uint64_t counted from
 * `address`. Fails with errno set. */
bool pagemap_list_written(int fd, uint64_t address, uint64_t page_count, GArray *numbers);

/* The same, in the way that every kernel offers. Pages that were never used take time too. */
bool pagemap_read_written(int fd, uint64_t address, uint64_t page_count, GArray *numbers);

/* For a mapping that a userfaultfd protects asynchronously: of those pages, the ones that are not
 * write-protected. With `protect`, they are then, and a write cannot fall between the two. */
bool pagemap_list_unprotected(int fd, uint64_t address, uint64_t page_count, bool protect,
                              GArray *numbers);
