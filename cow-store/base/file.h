/* Whole reads and writes, and folders. Calls block. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "cow-store/base/error.h"

/* These transfer all `size` bytes, or return false with errno set. A file that ends early is EIO.
 */
bool file_read_at(int fd, void *data, size_t size, uint64_t offset);
bool file_write_at(int fd, const void *data, size_t size, uint64_t offset);
bool file_write(int fd, const void *data, size_t size);

/* A whole file, followed by a NUL. `size` may be NULL. Free with g_free(). */
char *file_load(const char *path, size_t *size, GError **error);

/* Makes or overwrites a private file. It is neither atomic nor durable. */
bool file_save(const char *path, const void *data, size_t size, GError **error);

/* Gives `path` new content in one step, for its owner alone. A `durable` change also survives a
 * power cut. One thread at a time may replace a given path. */
bool file_replace(const char *path, const void *data, size_t size, bool durable, GError **error);

/* Whether two paths, or a descriptor and a path, lead to one file. */
bool paths_are_same(const char *first, const char *second);
bool file_is_at(int fd, const char *path);

/* Whether an open file or folder has lost its last name. */
bool file_is_deleted(int fd);

/* A shared lock that others can test for without taking one. It goes with the descriptor, so a
 * process that dies leaves none. A descriptor does not see its own. */
void file_set_ofd_lock(int fd, bool marked);
bool file_has_ofd_lock(int fd);

/* Opens a folder, or returns -1. While it is open, systemd-tmpfiles cleans nothing out of it. */
int directory_hold(const char *path, GError **error);

/* Makes `path` and its parents, where missing. */
bool directory_make(const char *path, mode_t mode, GError **error);

/* Makes the folder's entries durable. */
bool directory_sync(const char *path, GError **error);

/* The names in a folder, in no order. A missing folder has none. Free with g_strfreev(). */
GStrv directory_read(const char *path, GError **error);

/* The same, where a folder that cannot be read may pass for an empty one. */
GStrv directory_list(const char *path);

/* Removes a file, or a folder with all that is in it, following no link. A missing one is fine. */
bool path_remove(const char *path, GError **error);
