/* Making an image from a Dockerfile. */
#pragma once

#include "cow-store/base/task.h"
#include "engine/operations/images/image-naming.h"
#include "images/dockerfile/dockerfile.h"
#include "snapshot/entry.h"

typedef struct Engine Engine;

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
} BuildOrder;

/* Blocks. However it ends, no VM is left, and the steps that were finished stay cached. */
Entry *engine_build_image(Engine *engine, const BuildOrder *order, Task *task, GError **error);
