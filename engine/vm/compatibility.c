#include "engine/vm/compatibility.h"

#include "cow-store/base/id.h"
#include "snapshot/profile.h"

/* In the home: the id of the host's boot, a newline, and why KVM does not work, if it does not. */
#define VERDICT_FILE "kvm-verdict"

static KvmVerdict unusable(const char *text, char **reason)
{
    if (reason)
        *reason = g_strdup(text);
    return KVM_UNUSABLE;
}

static bool qemu_offers_kvm(Driver *driver)
{
    VirtualHardware hardware;
    return hypervisor_choose_hardware(driver_hypervisor(driver),
                                      RECORD__ACCELERATOR__ACCELERATOR_KVM, &hardware, NULL);
}

KvmVerdict kvm_verdict(Driver *driver, char **reason)
{
    if (!qemu_offers_kvm(driver))
        return unusable("QEMU's user cannot use /dev/kvm", reason);

    g_autofree char *path = home_path(driver_home(driver), VERDICT_FILE, NULL);
    g_autofree char *heading = g_strconcat(host_boot_id(), "\n", NULL);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL) || !g_str_has_prefix(text, heading))
        return KVM_UNTRIED;
    return g_str_equal(text, heading) ? KVM_WORKS : unusable(text + strlen(heading), reason);
}

char *kvm_remedy(Driver *driver)
{
    if (!g_file_test("/dev/kvm", G_FILE_TEST_EXISTS))
        return g_strdup("turn on virtualization in the firmware, or nested virtualization if this "
                        "host is a VM, or pass /dev/kvm into this container");
    if (!qemu_offers_kvm(driver))
        return g_strdup_printf("run 'adduser %s kvm' as root, log in again, and run 'tine engine "
                               "stop'",
                               driver_runtime(driver)->user.name ?: g_get_user_name());
    g_autofree char *path = home_path(driver_home(driver), VERDICT_FILE, NULL);
    return g_strdup_printf("mend KVM or use a host where it works, and delete %s to test again",
                           path);
}

bool kvm_set_verdict(Driver *driver, const char *reason, GError **error)
{
    g_autofree char *path = home_path(driver_home(driver), VERDICT_FILE, NULL);
    g_autofree char *text = g_strconcat(host_boot_id(), "\n", reason, NULL);
    return g_file_set_contents(path, text, -1, error);
}

static bool check_accelerator(Driver *driver, const Record__Profile *profile, GError **error)
{
    g_autofree char *reason = NULL;
    return profile->accelerator != RECORD__ACCELERATOR__ACCELERATOR_KVM ||
           kvm_verdict(driver, &reason) != KVM_UNUSABLE ||
           fail(error, TINE_ERROR_UNSUPPORTED,
                "its memory was saved under KVM, which does not work here (%s)", reason);
}

bool compatibility_check(Driver *driver, const Record__Profile *profile, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (profile_check(profile, &cause) && check_accelerator(driver, profile, &cause) &&
        qemu_capabilities_check(driver_capabilities(driver), profile, &cause))
        return true;
    if (g_error_matches(cause, TINE_ERROR, TINE_ERROR_UNSUPPORTED))
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "%s; resume or create with --cold boots its disk alone", cause->message);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}
