#include "engine/vm/kvm.h"

#include "cow-store/base/id.h"

/* In the home: the id of the host's boot, a newline, and why KVM does not work, if it does not. */
#define VERDICT_FILE "kvm-verdict"

static KvmVerdict unusable(const char *text, char **reason)
{
    if (reason)
        *reason = g_strdup(text);
    return KVM_UNUSABLE;
}

static bool qemu_offers_kvm(Platform *platform)
{
    Board board;
    return hypervisor_choose_board(platform->hypervisor, RECORD__ACCELERATOR__ACCELERATOR_KVM,
                                   &board, NULL);
}

KvmVerdict kvm_verdict(Platform *platform, char **reason)
{
    if (!qemu_offers_kvm(platform))
        return unusable("QEMU's user cannot use /dev/kvm", reason);

    g_autofree char *path = platform_path(platform, VERDICT_FILE, NULL);
    g_autofree char *heading = g_strconcat(host_boot_id(), "\n", NULL);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL) || !g_str_has_prefix(text, heading))
        return KVM_UNTRIED;
    return g_str_equal(text, heading) ? KVM_WORKS : unusable(text + strlen(heading), reason);
}

char *kvm_remedy(Platform *platform)
{
    if (!g_file_test("/dev/kvm", G_FILE_TEST_EXISTS))
        return g_strdup("turn on virtualization in the firmware, or nested virtualization if this "
                        "host is a VM, or pass /dev/kvm into this container");
    if (!qemu_offers_kvm(platform))
        return g_strdup_printf("run 'adduser %s kvm' as root, log in again, and run 'tine engine "
                               "stop'",
                               platform->runtime->user.name ?: g_get_user_name());
    g_autofree char *path = platform_path(platform, VERDICT_FILE, NULL);
    return g_strdup_printf("mend KVM or use a host where it works, and delete %s to test again",
                           path);
}

bool kvm_set_verdict(Platform *platform, const char *reason, GError **error)
{
    g_autofree char *path = platform_path(platform, VERDICT_FILE, NULL);
    g_autofree char *text = g_strconcat(host_boot_id(), "\n", reason, NULL);
    return g_file_set_contents(path, text, -1, error);
}
