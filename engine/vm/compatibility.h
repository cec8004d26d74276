/* What this host can run. Calls block, and the driver must have started. */
#pragma once

#include "engine/vm/driver.h"

/* That /dev/kvm opens proves little: under some hypervisors QEMU starts on it and no kernel boots.
 * So a guest is tried on it, and the verdict is kept until the host restarts. */
typedef enum {
    KVM_UNTRIED,
    KVM_WORKS,
    KVM_UNUSABLE,
} KvmVerdict;

/* With KVM_UNUSABLE, `*reason` says why; free it with g_free(). `reason` may be NULL. */
KvmVerdict kvm_verdict(Driver *driver, char **reason);

/* `reason` is NULL if it works. */
bool kvm_set_verdict(Driver *driver, const char *reason, GError **error);

/* What a person can do about KVM_UNUSABLE. Free with g_free(). */
char *kvm_remedy(Driver *driver);

/* Whether the host can restore memory that was saved on `profile`. If not, this fails with
 * TINE_ERROR_WRONG_STATE, and says why and how to get at the disk. */
bool compatibility_check(Driver *driver, const Record__Profile *profile, GError **error);
