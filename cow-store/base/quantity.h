/* Numbers as people write them. A parser takes the whole of `text` or fails. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

/* Plain decimal digits, from `least` to `most`. */
bool number_parse(const char *text, uint64_t least, uint64_t most, uint64_t *number,
                  GError **error);

/* "512M", "1.5G", "2GiB" or "2gb", all in powers of 1024, or a number of bytes. Never 0. */
bool size_parse(const char *text, uint64_t *bytes, GError **error);

/* "250ms", "30s", "1.5m", "1h30m" or "7d", or a number of seconds. */
bool duration_parse(const char *text, uint64_t *duration_ms, GError **error);

/* "TERM", "SIGTERM" or "15". */
bool signal_parse(const char *text, uint64_t *number, GError **error);

/* "512 MiB" or "1.5 GiB". Free with g_free(). */
char *size_format(uint64_t bytes);

/* In its largest whole unit, as "40s" or "3d". Free with g_free(). */
char *duration_format(uint64_t duration_ms);
