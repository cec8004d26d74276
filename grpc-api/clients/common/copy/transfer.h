/* Moves one tree from the host, a VM or a snapshot, to the host or a VM, in bounded memory. */
#pragma once

#include "grpc-api/clients/common/copy/location.h"
#include "grpc-api/clients/common/copy/walker.h"
#include "grpc-api/clients/common/rpc/rpc.h"

typedef struct {
    const Location *source;
    bool follow;
    bool extras;                 /* keeps holes and extended attributes */
    uint64_t expected_bytes;     /* 0 if unknown */
    const Location *destination; /* NULL if only the observer wants the tree */
    Found at_destination;
    const char *owner; /* in a VM, as UploadDestination has it; may be NULL */
    /* Read the source with Branches.Extract: from a temporary fork, or with `disk_only` from its
     * disk. */
    bool extracts;
    bool disk_only;
    TreeSink observer; /* sees each part first; may be NULL */
    void *observer_data;
    /* Reads a source on the host, in place of tree_walk(); may be NULL. */
    bool (*walk)(void *walk_data, TreeSink sink, void *data, GError **error);
    void *walk_data;

    /* What has been copied so far. */
    uint64_t entries;
    uint64_t size_bytes;
    uint64_t skipped; /* sockets and devices */
} Transfer;

/* Shows progress meanwhile, and says on stderr if extended attributes were not kept. */
bool transfer_run(Transfer *transfer, GError **error);

/* Says on stderr if anything was skipped. */
void transfer_report_skipped(const Transfer *transfer);

/* For a caller that makes a Files.Upload call itself. Close its input after the last part. */
bool tree_upload_open(Rpc *upload, Tine__V1__UploadDestination *destination, GError **error);
void tree_upload_send(Rpc *upload, const Tine__V1__TreePart *part);
