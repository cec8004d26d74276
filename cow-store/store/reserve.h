/* Disk space that the store sets aside, in a file of no content. Removing a record or a frame takes
 * room before it frees any, and on a full disk that room comes from here. Private to cow-store. Any
 * thread may call. */
#pragma once

#include "cow-store/base/error.h"

#define RESERVE_FILE "reserve"

typedef struct Reserve Reserve;

/* It never fails: a reserve is as large as the file system lets it be. */
Reserve *reserve_open(const char *directory);
void reserve_free(Reserve *reserve);

/* Gives a part to the file system. False if nothing was left. */
bool reserve_release(Reserve *reserve);

/* The same for a signal handler, in any process. `path` is the reserve's file. */
bool reserve_yield(const char *path);

/* Releases a part for others than the store, which keeps half for itself. */
void reserve_share(Reserve *reserve);

/* Takes back what it can, and says whether that was all. */
bool reserve_refill(Reserve *reserve);
