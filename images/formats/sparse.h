/* Files with holes. Calls block, and fail with errno set. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

/* Writes over what is still a hole, and leaves out pages of zeros. The caller sets the size. */
bool sparse_write(int fd, const void *data, size_t size, uint64_t offset);

/* Moves `*start` to the next data before `limit`, and sets `*end` to where that stops. With none
 * left, both become `limit`. */
bool sparse_find_data(int fd, uint64_t *start, uint64_t *end, uint64_t limit);

/* Into an empty file. */
bool sparse_copy(int from, int to);

/* Into a new private file. Other programs need one by name, and the user that they run as may have
 * no way to the original. */
bool sparse_copy_to_name(int from, const char *name, GError **error);
