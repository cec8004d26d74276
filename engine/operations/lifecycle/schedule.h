/* A VM's schedule: what the engine does to it unasked. background/timers.c carries that out. */
#pragma once

#include "engine/core/draft.h"
#include "engine/operations/lifecycle/lifecycle.h"

/* For one from a client. */
bool schedule_check(const Record__Schedule *schedule, GError **error);

/* That of a new VM. `source` is NULL for an image. */
Record__Schedule schedule_inherit(const Record__Snapshot *source, const ScheduleOptions *options);

/* A new period of snapshots begins now, unless it is the one that the VM has. So does the time to
 * its removal, with `renew`. Call engine_note_schedule_changed() after the commit. */
void vm_draft_set_schedule(VmDraft *draft, const Record__Schedule *schedule, bool renew);
