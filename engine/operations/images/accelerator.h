/* KVM or TCG, for a new VM. Calls block, and the driver must have started. */
#pragma once

#include "engine/core/core.h"
#include "engine/vm/compatibility.h"

/* kvm_verdict(), which this also makes known to engine_status(). */
KvmVerdict accelerator_verdict(Engine *engine, char **reason);

/* Fails if KVM is `wanted` and known not to work. This needs no guest, so it can come before an
 * image is built. */
bool accelerator_check(Engine *engine, Record__Accelerator wanted, GError **error);

/* Replaces ANY in the profile, and fails where KVM is asked for and does not work. If KVM is
 * untried, a guest with the profile's kernel and `disk` is first booted, saved and restored on it.
 */
bool accelerator_choose(Engine *engine, Record__Profile *profile, const Tree *disk, Task *task,
                        GError **error);
