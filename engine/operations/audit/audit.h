/* Reading and watching audit records. The rules at the top of engine.h apply. */
#pragma once

#include "engine/audit/reader.h"
#include "engine/audit/watch.h"

typedef struct Engine Engine;

/* These two take a VM, a snapshot or a removed VM. */

AuditReader *engine_read_audit(Engine *engine, const char *reference, GError **error);
AuditReader *engine_read_capture(Engine *engine, const char *reference, GError **error);

/* These two are for the loop thread. Without a reference, the first watches every VM. */

AuditWatch *engine_watch_audit(Engine *engine, const char *reference, GSourceFunc ready, void *data,
                               GError **error);
GBytes *engine_list_denials(Engine *engine, const char *reference, uint64_t process_id,
                            GError **error);
