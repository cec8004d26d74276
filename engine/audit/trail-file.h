/* The files of one trail: its items, and its packet capture. Calls block, and one thread at a time
 * may use a TrailFile. */
#pragma once

#include "engine/audit/audit.h"
#include "engine/audit/items.h"

#define SUFFIX_TRAIL ".trail"
#define SUFFIX_CAPTURE ".capture"
#define SUFFIX_OLD_CAPTURE ".capture.old"

enum {
    /* While commands run, a Running item must lie within this distance before every position. */
    RUNNING_REACH_BYTES = 64 * 1024,
    RUNNING_MAX = 256,
    /* Of each of the two files of a capture. */
    CAPTURE_FILE_BYTES = 32 * 1024 * 1024,
};

typedef struct TrailFile TrailFile;

/* Opens the VM's trail, or creates it at `origin`, which may be NULL. `running`, an array of
 * Audit__Process, receives the commands that were running at that point. The three strings must
 * outlive the result. */
TrailFile *trail_file_open(const char *directory, const char *vm_id, const char *vm_name,
                           const TrailOrigin *origin, GArray *running, GError **error);
void trail_file_free(TrailFile *file);

/* Adds a Running item to `items`. No I/O. */
void running_encode(ByteQueue *items, const GArray *running);

/* Removes from `items` what it writes, so after a failure the rest can be tried again. */
bool trail_file_append(TrailFile *file, ByteQueue *items, GError **error);

/* Returns how many bytes of the capture were lost: old ones by rotation, or new ones by failure. */
uint64_t trail_file_append_packets(TrailFile *file, ByteQueue *packets);

/* Makes all that was appended durable, and the file's name. After a failure it can be retried. */
bool trail_file_sync(TrailFile *file, GError **error);

/* Whether it was just created, or has otherwise yet to have its name synced. */
bool trail_file_is_new(const TrailFile *file);

/* The size after the last append that succeeded. */
uint64_t trail_file_position(const TrailFile *file);

/* Deletes all its files. */
void trail_file_remove(TrailFile *file);
