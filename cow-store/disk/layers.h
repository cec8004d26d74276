/* What a served disk is read from. A page comes from the newest overlay that has it, or else from
 * the base. Private to this folder. Threads may share Layers for as long as none changes them. */
#pragma once

#include "cow-store/disk/overlay.h"
#include "cow-store/disk/read-ahead.h"

typedef struct {
    Store *store;
    ReadAhead *ahead;
    DiskBase base;
    GPtrArray *overlays; /* the oldest first */
} Layers;

/* Where a read has got to. With no buffer it goes into the pipe, and is of whole pages. */
typedef struct {
    uint64_t offset;
    uint8_t *buffer;
    int pipe_fd;
} Reader;

bool layers_read(const Layers *layers, Reader reader, size_t size, GError **error);
