/* An image, snapshot or recording as one stream, under one hash. docs/internals/formats.md gives
 * the format. Calls block. */
#pragma once

#include "cow-store/pack/pack.h"
#include "snapshot/entry.h"

/* What a bundle says of itself. */
typedef struct {
    GBytes *manifest;
    PageId root_hash;   /* of the manifest */
    Entry *entry;       /* the manifest, parsed */
    Record__Base *base; /* NULL if it needs none */
    uint64_t size_bytes;
} Bundle;

void bundle_free(Bundle *bundle);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bundle, bundle_free)

/* The caller keeps the trees of both in the store. `base` may be NULL. */
Bundle *bundle_write(Store *store, GBytes *manifest, Entry *base, PackWrite write, void *data,
                     Task *task, GError **error);

/* Reads `fd` to its end, and checks all that it can without a store. */
Bundle *bundle_verify(int fd, Task *task, GError **error);

/* `expected` is a root hash as a user gave it, or empty. */
bool bundle_check_hash(const Bundle *bundle, const char *expected, GError **error);

/* Whether the entry has all that the bundle leaves to its base. */
bool bundle_fits_base(const Bundle *bundle, Entry *entry);

/* Reads a verified bundle's file into the ingest. The caller keeps its base in the store. */
bool bundle_load(const Bundle *bundle, int fd, Store *store, Ingest *ingest, Task *task,
                 GError **error);
