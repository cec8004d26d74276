/* The audit records of a home. Each VM has a Trail: what it did and what was done to it,
 * append-only, inherited by its forks and kept after it is removed. */
#pragma once

#include "engine/link/link.h"

typedef struct Audit Audit;

/* These two block. Close it after the last Trail has been released. */
Audit *audit_open(const char *directory, GMainContext *loop, GError **error);
void audit_close(Audit *audit);

/* The ids of the records that begin with `prefix`, whether or not their VMs remain. Blocks. Free
 * with g_strfreev(). */
GStrv audit_find_ids(Audit *audit, const char *prefix);

/* Any thread may call what follows, the loop's too, unless it says that it blocks. Text may come
 * from a guest, and be any bytes. */
typedef struct Trail Trail;

/* Where a new VM's trail begins: with what the VM `vm_id` had, up to `position`. */
typedef struct {
    const char *vm_id;
    uint64_t position;
} TrailOrigin;

/* The trail of a VM, which is begun at `origin`, or at nothing if that is NULL, unless it exists.
 * Blocks. */
Trail *audit_trail(Audit *audit, const char *vm_id, const char *vm_name, const TrailOrigin *origin,
                   GError **error);
Trail *trail_ref(Trail *trail);
void trail_unref(Trail *trail);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Trail, trail_unref)

/* Deletes the trail of a VM that never came to exist, and ignores later notes. Blocks. */
void trail_discard(Trail *trail);

/* For a snapshot: the trail's present position. All before it is durable on return. Blocks. */
bool trail_mark(Trail *trail, uint64_t *position, GError **error);

/* `action` is "created", "forked", "snapshotted", "suspended", "resumed", "rolled_back", "stopped",
 * "rebooted", "failed", "policy_changed" or "removed". `detail` may be NULL. */
void trail_note_lifecycle(Trail *trail, const char *action, const char *detail);

/* Notes the commands, exit statuses and file transfers that pass over the VM's link, from now until
 * the link is freed. */
void trail_follow_link(Trail *trail, Link *link);

/* Whether a command that it or an ancestor noted is still running, as far as it knows. */
bool trail_has_commands(Trail *trail);

/* `rule` is the one that allowed it or, if it was denied, the one that would. That may be NULL. */
void trail_note_lookup(Trail *trail, const char *name, bool allowed, const char *rule);

typedef struct {
    const char *protocol; /* "tcp", "udp" and so on */
    const char *name;     /* that the guest looked up, or NULL */
    const char *address;  /* the real one; NULL if it was denied before any was known */
    uint16_t port;
    bool allowed;
    const char *rule;  /* as for a look-up */
    const char *error; /* why it failed on the host although it is allowed, or NULL */
} ConnectionNote;

void trail_note_connection(Trail *trail, const ConnectionNote *note);

/* The secret `name` went into a request to `host`. */
void trail_note_secret(Trail *trail, const char *name, const char *host, uint16_t port);

/* A request was refused, since it would have carried that secret without TLS. `binding` is the one
 * that would permit it, or NULL. */
void trail_note_secret_refusal(Trail *trail, const char *name, const char *host, uint16_t port,
                               const char *binding);

/* Adds an Ethernet frame to the VM's packet capture. */
void trail_capture_frame(Trail *trail, const void *frame, size_t size);

/* Delivers events as they happen, from memory, as packed audit.Events. Loop thread only. */
typedef struct AuditWatch AuditWatch;

/* Watches one VM, or all if `vm_id` is NULL. `ready` is called from the loop when there are events.
 */
AuditWatch *audit_watch(Audit *audit, const char *vm_id, GSourceFunc ready, void *data);
void audit_watch_free(AuditWatch *watch);

/* All that has come since the last call, or NULL. What did not fit meanwhile has become a Gap. */
GBytes *audit_watch_take(AuditWatch *watch);

/* What the VM was denied while a process ran, if that process failed recently. The result is packed
 * audit.Events. Any thread may call. */
GBytes *audit_denials(Audit *audit, const char *vm_id, uint64_t process_id);
