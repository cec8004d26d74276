/* Moves one tree from the host, a VM or a snapshot, to the host or a VM, in bounded memory. */
#pragma once

#include "grpc-api/cli/copy/location.h"
#include "grpc-api/proto/tine/v1/files.pb-c.h"

typedef struct {
    const Location *source;
    bool follow;
    uint64_t expected_bytes; /* 0 if unknown */
    const Location *destination;
    Found at_destination;
    /* The source is looked at in a copy, or with `disk_only` on its disk. */
    bool extracts;
    bool disk_only;

    /* What has passed so far. */
    uint64_t entries;
    uint64_t size_bytes;
    uint64_t skipped; /* sockets and devices */
} Transfer;

/* Shows progress meanwhile. */
bool transfer_run(Transfer *transfer, GError **error);

/* The bytes of `path`, not a copy of them. */
ProtobufCBinaryData path_bytes(const char *path);
