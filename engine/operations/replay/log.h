/* QEMU's log of a recorded run. No I/O.
 *
 * QEMU trusts its log: it copies an event into a buffer before it compares their sizes. So a log
 * reaches it only if every event is of a kind and a size that one of our machines can produce. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

enum {
    LOG_MAX_BYTES = 512 << 20
};

/* Cuts a log as QEMU wrote it at the request to quit, so that a replay stops there, and its
 * memory can still be read. The result passes log_check(). */
bool log_seal(uint8_t *log, size_t *size, uint64_t *instructions, GError **error);

/* Sets how many instructions the log lets a guest execute. */
bool log_check(const uint8_t *log, size_t size, uint64_t *instructions, GError **error);
