/* What the rest of this folder needs of an Audit and its trails. Any thread may call, and nothing
 * blocks unless it says so. */
#pragma once

#include <pthread.h>

#include "engine/audit/trail-file.h"

/* Free with g_free(). */
char *audit_path(const Audit *audit, const char *vm_id, const char *suffix);
GMainContext *audit_loop(const Audit *audit);

/* A new reference, or NULL if the trail is not open. */
Trail *audit_find_trail(Audit *audit, const char *vm_id);

Audit *trail_audit(const Trail *trail);
const char *trail_vm_id(const Trail *trail);

/* Notes what a client did or caused, which is never throttled. Returns the event's time. */
int64_t trail_note(Trail *trail, const ProtobufCMessage *content);

/* The commands whose exits are still to come. Adding returns false if there are RUNNING_MAX. */
bool process_equal(const Audit__Process *one, const Audit__Process *other);
bool trail_add_running(Trail *trail, const Audit__Process *process);
void trail_remove_running(Trail *trail, const Audit__Process *process);
GArray *trail_list_running(Trail *trail); /* a copy, of Audit__Process */

/* Writes what is queued, without a sync. Blocks. */
bool trail_flush(Trail *trail, GError **error);

/* The same for a reader, with the throttle's counts. Returns how many bytes could not be written.
 */
uint64_t trail_catch_up(Trail *trail);

/* While this is held, the trail's files are neither written nor rotated. */
pthread_mutex_t *trail_file_mutex(Trail *trail);
