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

KvmVerdict kvm_verdict(Platform *platform, char **reason)
{
    Board board;
    if (!hypervisor_choose_board(platform->hypervisor, RECORD__ACCELERATOR__ACCELERATOR_KVM, &board,
                                 NULL))
        return unusable("QEMU's user cannot use /dev/kvm", reason);

    g_autofree char *path = platform_path(platform, VERDICT_FILE, NULL);
    g_autofree char *heading = g_strconcat(host_boot_id(), "\n", NULL);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL) || !g_str_has_prefix(text, heading))
        return KVM_UNTRIED;
    return g_str_equal(text, heading) ? KVM_WORKS : unusable(text + strlen(heading), reason);
}

bool kvm_set_verdict(Platform *platform, const char *reason, GError **error)
{
    g_autofree char *path = platform_path(platform, VERDICT_FILE, NULL);
    g_autofree char *text = g_strconcat(host_boot_id(), "\n", reason, NULL);
    return g_file_set_contents(path, text, -1, error);
}
