#include "engine/vm/compatibility.h"

#include "engine/vm/kvm.h"
#include "snapshot/profile.h"

static bool check_accelerator(Platform *platform, const Record__Profile *profile, GError **error)
{
    g_autofree char *reason = NULL;
    return profile->accelerator != RECORD__ACCELERATOR__ACCELERATOR_KVM ||
           kvm_verdict(platform, &reason) != KVM_UNUSABLE ||
           fail(error, TINE_ERROR_UNSUPPORTED,
                "its memory was saved under KVM, which does not work here (%s)", reason);
}

bool compatibility_check(Platform *platform, const Record__Profile *profile, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (profile_check(profile, &cause) && check_accelerator(platform, profile, &cause) &&
        qemu_capabilities_check(platform->capabilities, profile, &cause))
        return true;
    if (g_error_matches(cause, TINE_ERROR, TINE_ERROR_UNSUPPORTED))
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "%s; resume or create with --cold boots its disk alone", cause->message);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}
