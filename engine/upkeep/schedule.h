/* What the engine does to a VM by itself. */
#pragma once

#include "engine/draft.h"

/* For one from a client. It may be NULL. */
bool schedule_check(const Record__Schedule *schedule, GError **error);

/* A new period begins now, unless it is the one that the VM has. Call timers_wake() after the
 * commit. */
void vm_draft_set_schedule(VmDraft *draft, const Record__Schedule *schedule);
