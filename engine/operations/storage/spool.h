/* Files for what clients send. They have no name, so closing one frees its space, and a crash
 * leaves nothing. Calls block. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

typedef struct Engine Engine;

/* A new, empty file in the home, or -1. */
int spool_open(Engine *engine, GError **error);

/* Writes at `offset`, which is the file's size. Pages of zeros become holes. */
bool spool_append(int fd, const uint8_t *data, size_t size, uint64_t offset, GError **error);
