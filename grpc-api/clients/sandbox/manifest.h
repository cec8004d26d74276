/* The paths, modes and content hashes of a tree, recorded while it is copied. The tree may be a
 * guest's, so nothing in it is trusted: every path in a manifest is plain, and lies in a folder of
 * the same manifest. */
#pragma once

#include "cow-store/base/error.h"
#include "grpc-api/proto/tine/v1/files.pb-c.h"

#define CONTENT_HASH G_CHECKSUM_SHA256

/* A hard link is an item like the one that it repeats. Sockets and devices are left out. */
typedef struct {
    Tine__V1__FileType type;
    uint32_t mode; /* the nine permission bits; 0 for a symlink */
    char *content; /* a file's hash, or a symlink's target; otherwise NULL */
    uint64_t size_bytes;
    int64_t modified_unix_s;
    uint32_t modified_ns;
    bool is_spooled;
    uint64_t spool_offset;
} Item;

/* Times do not count. NULL is an item that is not there. */
bool items_match(const Item *one, const Item *other);

static inline bool item_is_folder(const Item *item)
{
    return item && item->type == TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY;
}

/* A temporary file that holds the content of changed files, one after another. */
typedef struct {
    int fd;
    uint64_t size_bytes;
} Spool;

typedef struct Manifest Manifest;

/* With a `spool`, it keeps the content of each file that `known` does not have the same. Either
 * may be NULL, and both must outlive it. A tree with more content than `limit_bytes` is refused. */
Manifest *manifest_new(uint64_t limit_bytes, Spool *spool, const Manifest *known);
void manifest_free(Manifest *manifest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Manifest, manifest_free)

/* A TreeSink. */
bool manifest_add(const Tine__V1__TreePart *part, void *manifest, GError **error);
void manifest_finish(Manifest *manifest);

/* The top's path is "". NULL if there is no such item. */
Item *manifest_find(const Manifest *manifest, const char *path);

/* In no order. Free the array alone, with g_free(). */
const char **manifest_paths(const Manifest *manifest);
