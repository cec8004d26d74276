/* Pages, named by their content; docs/internals/store.md gives the format. Calls block, so keep
 * them off the loop thread. Any number of threads may share a Store, but a process opens a folder
 * only once. */
#pragma once

#include "cow-store/base/error.h"
#include "cow-store/store/page.h"

typedef struct Store Store;

/* The name of a run of bytes; see tree.h. It is a plain value: copy it, and keep both fields in a
 * record. pin.h says what keeps its pages in the store. */
typedef struct {
    PageId root;
    uint64_t size_bytes;
} Tree;

/* Opens the store as its only writer, and makes it if there is none. Fails with
 * TINE_ERROR_WRONG_STATE if there is a writer already, and with TINE_ERROR_UNSUPPORTED, having
 * touched nothing, on a format that this version does not know. */
Store *store_open(const char *directory, GError **error);

/* For a process beside the writer. It sees each commit as soon as it is made. */
Store *store_open_read_only(const char *directory, GError **error);

void store_free(Store *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Store, store_free)

/* A commit of new pages fails with TINE_ERROR_EXHAUSTED if they would take the bytes in use past
 * this. Other commits never do. UINT64_MAX, as at first, is no quota. */
void store_set_quota(Store *store, uint64_t quota_bytes);

/* Gives the file system a part of the room that the store keeps for a full disk, unless half of
 * that is gone. Later commits take it back, as far as there is room. */
void store_share_reserve(Store *store);

/* Reads `count` pages into `out`, one after the other, on all cores. Fails with TINE_ERROR_DAMAGED
 * rather than return bytes that do not match their id, as every read of the store does. */
bool store_read_pages(Store *store, const PageId *ids, size_t count, void *out, GError **error);

/* The size of the store's file, less the space in it that is free for reuse. */
bool store_bytes_in_use(Store *store, uint64_t *bytes, GError **error);

/* What the store's file takes of the file system. */
bool store_bytes_on_disk(Store *store, uint64_t *bytes, GError **error);
