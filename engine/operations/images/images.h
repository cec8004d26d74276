/* The verbs that make an image. The rules at the top of engine.h apply. */
#pragma once

#include "cow-store/base/task.h"
#include "images/dockerfile/dockerfile.h"
#include "images/import.h"
#include "snapshot/entry.h"

typedef struct Engine Engine;

/* What a user calls an image that is being built or imported. */
typedef struct {
    const char *name;   /* NULL or empty for a generated one */
    GHashTable *labels; /* may be NULL */
} ImageNaming;

/* The names of built-in images are refused: other images are made from them. Does not block. */
bool image_check_naming(const ImageNaming *naming, GError **error);

/* Builds a built-in image afresh, and moves its name to the result. Blocks. */
Entry *engine_update_image(Engine *engine, const char *reference, Task *task, GError **error);

/* Makes an image of what another tool has made. The naming and the source have passed their checks.
 * Builds `base` if there is none, since the image boots its kernel. Blocks. */
Entry *engine_import_image(Engine *engine, const ImageNaming *naming, const ImportSource *source,
                           Task *task, GError **error);

/* Refuses a source that does not begin as any that can be imported. `*size_bytes` of it have
 * arrived. That becomes 0, or else the size at which to ask again. Blocks. */
bool engine_check_image_start(const ImportSource *source, uint64_t *size_bytes, Task *task,
                              GError **error);

typedef struct {
    const Dockerfile *dockerfile;
    int context_fd; /* a tar archive, or an empty file */
    ImageNaming naming;
    Record__Policy policy; /* for RUN, besides the host's apt mirrors */
    bool no_cache;
    bool prestart; /* as in record.Image */
    /* Of the VM that runs the steps; 0 for the default. The image keeps the disk's size. */
    uint64_t memory_bytes;
    uint32_t cpus;
    uint64_t disk_bytes;

    /* These run on the building thread, and may block. Failing ends the build. */
    bool (*show_step)(const Step *step, unsigned number, unsigned count, bool cached, void *data,
                      GError **error);
    bool (*show_output)(const uint8_t *bytes, size_t size, void *data, GError **error);
    void *data;
} BuildOptions;

/* Makes an image from a Dockerfile. Blocks. However it ends, no VM is left, and the steps that were
 * finished stay cached. */
Entry *engine_build_image(Engine *engine, const BuildOptions *options, Task *task, GError **error);
