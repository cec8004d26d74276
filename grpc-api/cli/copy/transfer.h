/* Moves one tree between the host and a VM, or between two VMs, in bounded memory. */
#pragma once

#include "grpc-api/cli/copy/location.h"
#include "grpc-api/proto/tine/v1/files.pb-c.h"

typedef struct {
    const Location *source;
    bool follow;
    uint64_t expected_bytes; /* 0 if unknown */
    const Location *destination;
    const char *target; /* from location_target() */

    /* What has passed so far. */
    uint64_t entries;
    uint64_t size_bytes;
    uint64_t skipped; /* sockets and devices */
} Transfer;

/* Shows progress meanwhile. */
bool transfer_run(Transfer *transfer, GError **error);

/* The bytes of `path`, not a copy of them. */
ProtobufCBinaryData path_bytes(const char *path);
