/* Carrying images, snapshots and recordings between homes. Calls block. */
#pragma once

#include "cow-store/base/task.h"
#include "snapshot/bundle/bundle.h"
#include "snapshot/entry.h"

typedef struct Engine Engine;

/* `base` may be empty. */
Bundle *engine_export(Engine *engine, const char *reference, const char *base, PackWrite write,
                      void *data, Task *task, GError **error);

typedef struct {
    const char *name;          /* in place of the bundle's */
    const char *expected_hash; /* may be empty */
    bool verify_only;
    GHashTable *labels; /* added to the bundle's */
} BundleImport;

/* `fd` is a file, at its start. `*made` stays NULL with `verify_only`. */
Bundle *engine_import_bundle(Engine *engine, int fd, const BundleImport *options, Entry **made,
                             Task *task, GError **error);

/* Refuses a file that does not begin as a bundle. `*size_bytes` of it have arrived. That becomes 0,
 * or else the size at which to ask again. */
bool engine_check_bundle_start(int fd, bool verify_only, uint64_t *size_bytes, GError **error);
