/* What the files of this folder share.
 *
 * A note only adds to a queue in memory, under the audit's one mutex, which is never held across
 * I/O. The writer thread moves the queues to disk, and so does whoever must have them there now. */
#pragma once

#include "cow-store/base/scope.h"
#include "engine/audit/audit.h"
#include "engine/audit/denials.h"
#include "engine/audit/logbook.h"
#include "engine/audit/throttle.h"

#define SUFFIX_TRAIL ".trail"
#define SUFFIX_CAPTURE ".capture"
#define SUFFIX_OLD_CAPTURE ".capture.old"

enum {
    /* While commands run, a Running lies within this distance of every position. */
    RUNNING_REACH_BYTES = 64 * 1024,
    RUNNING_MAX = 256,
    /* Of an error, whose text a guest may have chosen. */
    REASON_BYTES_MAX = 512,
    /* Of the two files of a capture. */
    CAPTURE_FILE_BYTES = 32 * 1024 * 1024,
};

/* It is in a GLib atomic box, since links and watches may outlast the closing. */
struct Audit {
    char *directory;
    GMainContext *loop;
    pthread_t writer;

    pthread_mutex_t mutex;
    pthread_cond_t wake;
    bool has_news;
    bool closed;
    GHashTable *trails; /* by VM id; it holds no reference */
    GHashTable *busy;   /* the trails that the writer has work for; it holds references */
    GList *watches;
};

struct Trail {
    Audit *audit;
    char *vm_id;
    char *vm_name;

    /* Under the audit's mutex. */
    unsigned references;
    Throttle *throttle;
    Denials *denials;
    GArray *running; /* of Audit__Process */
    size_t bytes_since_running;
    ByteQueue items;
    ByteQueue packets;
    uint64_t unwritten_events;
    int64_t sync_due_us; /* INT64_MAX if all is durable */

    /* Held across writes, and taken before the audit's mutex. */
    pthread_mutex_t file_mutex;
    ByteQueue writing; /* taken from `items`; a failed write leaves the rest here */
    uint64_t size;
    uint64_t durable_size;
    ByteQueue unsynced; /* the end of the file, kept until it is durable */
    bool sync_failed;
    bool name_is_durable;
    _Atomic bool discarded;
};

void audit_release(Audit *audit);

/* Free with g_free(). */
char *audit_path(const Audit *audit, const char *vm_id, const char *suffix);

/* A reference, or NULL if nobody has it open. */
Trail *audit_find_trail(Audit *audit, const char *vm_id);

/* These need the audit's mutex. */

/* Has the writer look at the trail. */
void trail_wake_writer(Trail *trail);

/* Queues what has only been counted so far. */
void trail_settle(Trail *trail);

/* A ThrottleKeepFunc, whose data is the trail. */
void trail_queue_event(const Audit__Event *event, void *data);
void trail_queue_running(Trail *trail);

void watches_offer(Audit *audit, const Audit__Event *event, bool from_guest);

/* These take it. */

/* Notes what a client did or caused, which is never throttled. Returns the event's time. */
int64_t trail_note(Trail *trail, const ProtobufCMessage *content);

/* These block. */

/* Begins the file, or takes up an existing one. */
bool trail_open_file(Trail *trail, const TrailOrigin *origin, GError **error);

/* Writes what is queued. */
bool trail_flush(Trail *trail, GError **error);

/* Settles and writes, for a reader. Returns how many bytes the disk has refused. */
uint64_t trail_catch_up(Trail *trail);

/* Makes what is written durable. `position` may be NULL. */
bool trail_sync(Trail *trail, uint64_t *position, GError **error);
