/* Carrying images, snapshots and recordings between homes. Calls block. */
#pragma once

#include "engine/engine.h"
#include "snapshot/bundle/bundle.h"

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
