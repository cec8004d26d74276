#include "engine/vm/compatibility.h"

#include <sys/stat.h>

#include "cow-store/base/id.h"
#include "snapshot/profile.h"

#define KVM RECORD__ACCELERATOR__ACCELERATOR_KVM
#define NO_ACCESS "QEMU's user cannot use /dev/kvm"

/* In the home. It has a line with the id of the host's boot, a line with the verdict and the number
 * of probes in a row that were slow, and the reason. Its time is that of the verdict. */
#define VERDICT_FILE "kvm-verdict"

enum {
    FIRST_RETRY_DELAY_S = 60 * 60,
    MAX_DOUBLINGS = 7,
};

static const char *const verdict_names[] = {
    [KVM_UNTRIED] = "untried",
    [KVM_WORKS] = "works",
    [KVM_SLOW] = "slow",
    [KVM_UNUSABLE] = "unusable",
};

typedef struct {
    KvmVerdict verdict;
    unsigned slow_count;
    char *reason;
} StoredVerdict;

static bool qemu_offers_kvm(Driver *driver)
{
    return qemu_capabilities_has_kvm(driver_capabilities(driver));
}

static bool is_due_for_retry(const char *path, unsigned slow_count)
{
    struct stat status;
    time_t delay_s = FIRST_RETRY_DELAY_S << MIN(slow_count - 1, MAX_DOUBLINGS);
    return stat(path, &status) < 0 || labs(time(NULL) - status.st_mtime) >= delay_s;
}

/* The caller frees the reason. */
static StoredVerdict load_verdict(Driver *driver)
{
    g_autofree char *path = home_path(driver_home(driver), VERDICT_FILE, NULL);
    g_autofree char *text = NULL;
    g_file_get_contents(path, &text, NULL, NULL);
    g_auto(GStrv) fields = g_strsplit_set(text ?: "", "\n ", 4);
    StoredVerdict stored = {KVM_UNTRIED};
    if (g_strv_length(fields) < 4 || !g_str_equal(fields[0], host_boot_id()))
        return stored;
    for (size_t i = 0; i < G_N_ELEMENTS(verdict_names); i++)
        if (g_str_equal(fields[1], verdict_names[i]))
            stored = (StoredVerdict){i, strtoul(fields[2], NULL, 10), g_strdup(fields[3])};
    if (stored.verdict == KVM_SLOW && is_due_for_retry(path, stored.slow_count))
        stored.verdict = KVM_UNTRIED;
    return stored;
}

KvmVerdict kvm_verdict(Driver *driver, char **reason)
{
    StoredVerdict stored = qemu_offers_kvm(driver)
                               ? load_verdict(driver)
                               : (StoredVerdict){KVM_UNUSABLE, 0, g_strdup(NO_ACCESS)};
    if (reason)
        *reason = g_steal_pointer(&stored.reason);
    g_free(stored.reason);
    return stored.verdict;
}

bool kvm_set_verdict(Driver *driver, KvmVerdict verdict, const char *reason, GError **error)
{
    StoredVerdict last = load_verdict(driver);
    g_free(last.reason);
    unsigned slow_count = verdict == KVM_WORKS ? 0 : last.slow_count + (verdict == KVM_SLOW);
    g_autofree char *path = home_path(driver_home(driver), VERDICT_FILE, NULL);
    g_autofree char *text = g_strdup_printf("%s\n%s %u\n%s", host_boot_id(), verdict_names[verdict],
                                            slow_count, reason ?: "");
    return g_file_set_contents(path, text, -1, error);
}

void kvm_note_restored(Driver *driver)
{
    if (kvm_verdict(driver, NULL) != KVM_WORKS)
        kvm_set_verdict(driver, KVM_WORKS, NULL, NULL);
}

bool kvm_may_boot(Driver *driver)
{
    KvmVerdict verdict = kvm_verdict(driver, NULL);
    return verdict == KVM_UNTRIED || verdict == KVM_WORKS;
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
    if (kvm_verdict(driver, NULL) == KVM_SLOW)
        return g_strdup("Tine will test KVM again later, and 'tine create --accel kvm' does so at "
                        "once, with more patience");
    g_autofree char *path = home_path(driver_home(driver), VERDICT_FILE, NULL);
    return g_strdup_printf("mend KVM or use a host where it works, and delete %s to test again",
                           path);
}

static bool check_accelerator(Driver *driver, const Record__Profile *profile, GError **error)
{
    return profile->accelerator != KVM || qemu_offers_kvm(driver) ||
           fail(error, TINE_ERROR_UNSUPPORTED,
                "its memory was saved under KVM, which does not work here (" NO_ACCESS ")");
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
