/* What is known of KVM on this host. That /dev/kvm opens proves little: under some hypervisors QEMU
 * starts on it and no kernel boots. So a guest is tried on it, and the verdict is kept until the
 * host restarts. Calls block, and the platform must have started. */
#pragma once

#include "engine/vm/platform.h"

typedef enum {
    KVM_UNTRIED,
    KVM_WORKS,
    KVM_UNUSABLE,
} KvmVerdict;

/* With KVM_UNUSABLE, `*reason` says why; free it with g_free(). `reason` may be NULL. */
KvmVerdict kvm_verdict(Platform *platform, char **reason);

/* `reason` is NULL if it works. */
bool kvm_set_verdict(Platform *platform, const char *reason, GError **error);

/* What a person can do about KVM_UNUSABLE. Free with g_free(). */
char *kvm_remedy(Platform *platform);
