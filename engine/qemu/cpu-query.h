/* Asks QEMU what a CPU model is made of, and what an accelerator can give on this host. libvirt
 * knows only the features that it has names for, and not those that KVM itself adds. */
#pragma once

#include <jansson.h>

#include "engine/qemu/hypervisor.h"
#include "snapshot/records.pb-c.h"

/* Each is an object of QEMU's CPU properties, which describe it in full. */
typedef struct {
    json_t *offered; /* every feature that the accelerator has, and that can be saved */
    json_t *model;
} CpuExpansions;

void cpu_expansions_clear(CpuExpansions *expansions);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CpuExpansions, cpu_expansions_clear)

/* Unless `nested` is set, the model lacks SVM, VMX and all that depends on them. This blocks while
 * a QEMU without a guest runs. */
bool cpu_query(Hypervisor *hypervisor, Record__Accelerator accelerator, const char *model,
               bool nested, CpuExpansions *expansions, GError **error);
