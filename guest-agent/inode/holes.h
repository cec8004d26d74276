/* Reading and writing a sparse file from its start to its end. Both ends of a copy use these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Zero all but `fd`, which must be at its start, and `finds_holes`. */
typedef struct {
    int fd;
    bool finds_holes; /* otherwise they are read as zeros */
    off_t offset;
    off_t data_end;
} SparseReader;

/* Returns the size of the next piece, 0 at the end, or -1 with errno set. Unless `*is_hole`, the
 * piece is in `buffer`. */
ssize_t sparse_reader_next(SparseReader *reader, void *buffer, size_t capacity, bool *is_hole);

/* Adds a hole to a file that is open at its end, and moves past it. Fails with errno set. */
bool hole_append(int fd, uint64_t size_bytes);
