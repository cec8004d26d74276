/* Reading and watching audit records. The rules at the top of engine.h apply. */
#pragma once

#include "cow-store/tree/tree.h"
#include "engine/audit/audit.h"
#include "engine/audit/reader.h"
#include "snapshot/entry.h"

typedef struct Engine Engine;

/* These two take a VM, a snapshot or a removed VM. */

AuditReader *engine_read_audit(Engine *engine, const char *reference, GError **error);
AuditReader *engine_read_capture(Engine *engine, const char *reference, GError **error);

typedef enum {
    AUDIT_PART_EVENTS,
    AUDIT_PART_CAPTURE,
} AuditPart;

/* Adds one part of an entry's record to `ingest`, for a bundle. `*out` is empty if it has none. */
bool engine_store_audit(Engine *engine, Entry *entry, AuditPart part, Ingest *ingest, Tree *out,
                        GError **error);

/* These two are for the loop thread. Without a reference, the first watches every VM. */

AuditWatch *engine_watch_audit(Engine *engine, const char *reference, GSourceFunc ready, void *data,
                               GError **error);
GBytes *engine_list_denials(Engine *engine, const char *reference, uint64_t process_id,
                            GError **error);
