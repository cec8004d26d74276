/* What this host can run. Calls block, and the driver must have started. */
#pragma once

#include "engine/vm/driver.h"

/* That /dev/kvm opens proves little: under some hypervisors QEMU starts on it and no kernel boots.
 * So a guest is tried on it, and the verdict is kept until the host restarts. */
typedef enum {
    KVM_UNTRIED,
    KVM_WORKS,
    /* The guest did not answer in time, perhaps only because the host was busy. After a while this
     * becomes KVM_UNTRIED again; the while doubles each time. */
    KVM_SLOW,
    KVM_UNUSABLE,
} KvmVerdict;

/* For the last two, `*reason` says why; free it with g_free(). `reason` may be NULL. */
KvmVerdict kvm_verdict(Driver *driver, char **reason);

/* `reason` is NULL for KVM_WORKS. With KVM_UNTRIED, the verdict is forgotten. */
bool kvm_set_verdict(Driver *driver, KvmVerdict verdict, const char *reason, GError **error);

/* Says that a guest has been restored under KVM, which is all that a probe would show. */
void kvm_note_restored(Driver *driver);

/* Whether the verdict is one of the first two. */
bool kvm_may_boot(Driver *driver);

/* What a person can do otherwise. Free with g_free(). */
char *kvm_remedy(Driver *driver);

/* Whether the host can restore memory that was saved on `profile`. If not, this fails with
 * TINE_ERROR_WRONG_STATE, and says why and how to get at the disk. The verdict has no say in it:
 * memory that was saved under KVM has no other way to start, and a try loses nothing. */
bool compatibility_check(Driver *driver, const Record__Profile *profile, GError **error);
