/* Small files, read and written whole. Failures leave errno set. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Reads what fits, and drops a final newline. */
bool text_file_read(const char *path, char *text, size_t capacity);

/* All of it, and a NUL after that. Free with free(). */
char *text_file_load(const char *path, size_t *size);

/* Writes a file of /proc or /sys. */
bool text_file_set(const char *path, const char *text);

/* Writes an ordinary file in place, which needs no free space if it does not grow by a block. */
bool text_file_write(const char *path, const char *text);

/* Writes all of `data`. */
bool descriptor_write(int fd, const void *data, size_t size);

/* The value of the last `name=` in /proc/cmdline, or a copy of `fallback`, which may be NULL. Free
 * with free(). */
char *kernel_option(const char *name, const char *fallback);
