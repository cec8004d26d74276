/* What the engine does to a VM by itself. */
#pragma once

#include "engine/core/draft.h"
#include "engine/engine.h"

/* For one from a client. */
bool schedule_check(const Record__Schedule *schedule, GError **error);

/* That of a new VM. `source` is NULL for an image. */
Record__Schedule schedule_inherit(const Record__Snapshot *source, const ScheduleOptions *options);

/* A new period of snapshots begins now, unless it is the one that the VM has. So does the time to
 * its removal, with `renew`. Call timers_wake() after the commit. */
void vm_draft_set_schedule(VmDraft *draft, const Record__Schedule *schedule, bool renew);
