/* KVM or TCG. That /dev/kvm opens proves little: under some hypervisors QEMU starts on it and no
 * kernel boots. So KVM counts as working only once a guest has answered on it. Calls block, and the
 * platform must have started. */
#pragma once

#include "engine/engine-private.h"

/* Fails if KVM is `wanted` and QEMU cannot even open it. This needs no guest, so it can come before
 * an image is built. */
bool accelerator_check_offered(Engine *engine, Record__Accelerator wanted, GError **error);

/* Replaces ANY in the profile, and fails where KVM is asked for and does not work. The first call
 * during a boot of the host tries KVM on the profile's kernel and `disk`. */
bool accelerator_choose(Engine *engine, Record__Profile *profile, const Tree *disk, Task *task,
                        GError **error);

/* What is known without trying: ANY if nothing yet. With TCG, `*reason` says why; free it. */
Record__Accelerator accelerator_known(Engine *engine, char **reason);
