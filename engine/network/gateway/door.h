/* A Unix socket for libslirp to connect to. It has no name in any folder, so only this process can
 * reach it. stack.c says what it is for. */
#pragma once

#include "cow-store/base/error.h"

typedef struct Door Door;

/* It is at `scratch_path` for a moment. */
Door *door_new(const char *scratch_path, GError **error);
void door_free(Door *door);

const char *door_get_path(const Door *door);

/* Drops the connections that wait at it. */
void door_clear(Door *door);
