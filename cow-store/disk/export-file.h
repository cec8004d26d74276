/* The file of an export: its size and then, once it is bound, the path of its disk with a zero byte
 * at the end. The server has a lock on it while it serves a request. Private to the disks. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

/* Returns a descriptor, or -1. `name` may come from a client. */
int export_file_open(const char *exports, const char *name, uint64_t *size_bytes, GError **error);

/* Fails with TINE_ERROR_WRONG_STATE while the export is not bound. Free with g_free(). */
char *export_file_read_disk(int fd, GError **error);

/* Fails after export_remove(), which empties the file. One that somebody has merely deleted goes
 * on serving. */
bool export_file_check(int fd, GError **error);

/* For export_is_busy(). The mark goes with the descriptor, so a server that dies leaves none. */
void export_file_mark_busy(int fd, bool busy);
