/* What is happening now, from memory. Nothing here blocks. Events are packed audit.Events. */
#pragma once

#include "engine/audit/audit.h"

/* Loop thread only. */
typedef struct AuditWatch AuditWatch;

/* Watches one VM, or all if `vm_id` is NULL. `ready` is called from the loop when there is news. */
AuditWatch *audit_watch(Audit *audit, const char *vm_id, GSourceFunc ready, void *data);
void audit_watch_free(AuditWatch *watch);

/* All that has come since the last call, or NULL. What did not fit meanwhile has become a Gap. */
GBytes *audit_watch_take(AuditWatch *watch);

/* What the VM was denied while a process ran that has lately failed. Any thread may call. */
GBytes *audit_denials(Audit *audit, const char *vm_id, uint64_t process_id);
