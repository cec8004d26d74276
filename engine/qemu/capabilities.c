#include "engine/qemu/capabilities.h"

#include <fcntl.h>
#include <libvirt/virterror.h>
#include <sys/stat.h>

#include "cow-store/base/scope.h"
#include "engine/qemu/launcher.h"

enum {
    TOUCH_DELAY_US = 50 * 1000
};

struct QemuCapabilities {
    Hypervisor *hypervisor;
    char *qemu_path;

    pthread_mutex_t lock;
    struct stat qemu;
    unsigned generation;
    GHashTable *offered; /* a set of descriptions of hardware that passed the check */
};

QemuCapabilities *qemu_capabilities_new(Hypervisor *hypervisor)
{
    QemuCapabilities *capabilities = g_new(QemuCapabilities, 1);
    *capabilities = (QemuCapabilities){
        .hypervisor = hypervisor,
        .qemu_path = runtime_path(hypervisor_runtime(hypervisor), LAUNCHER_QEMU_NAME),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .offered = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    stat(capabilities->qemu_path, &capabilities->qemu);
    return capabilities;
}

void qemu_capabilities_free(QemuCapabilities *capabilities)
{
    g_hash_table_unref(capabilities->offered);
    g_free(capabilities->qemu_path);
    g_free(capabilities);
}

static bool is_same_file(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino &&
           one->st_ctim.tv_sec == other->st_ctim.tv_sec &&
           one->st_ctim.tv_nsec == other->st_ctim.tv_nsec;
}

/* libvirt probes again only when the emulator, which is our launcher, has a new ctime. It compares
 * whole seconds. */
static void touch_launcher(const char *path)
{
    struct stat before, after;
    if (stat(path, &before) < 0)
        return;
    while (utimensat(AT_FDCWD, path, NULL, 0) == 0 && stat(path, &after) == 0 &&
           after.st_ctime == before.st_ctime)
        g_usleep(TOUCH_DELAY_US);
}

unsigned qemu_capabilities_refresh(QemuCapabilities *capabilities)
{
    LOCK_SCOPE(&capabilities->lock);
    struct stat qemu;
    if (stat(capabilities->qemu_path, &qemu) < 0 || is_same_file(&qemu, &capabilities->qemu))
        return capabilities->generation;
    g_message("QEMU has been replaced");
    touch_launcher(hypervisor_emulator(capabilities->hypervisor));
    capabilities->qemu = qemu;
    return ++capabilities->generation;
}

static bool lists_model(const char *capabilities, const char *model, const char *usable)
{
    g_autofree char *name = g_regex_escape_string(model, -1);
    g_autofree char *pattern = g_strdup_printf("<model usable='%s'[^>]*>%s</model>", usable, name);
    return g_regex_match_simple(pattern, capabilities, 0, 0);
}

static bool ask_libvirt(Hypervisor *hypervisor, const Record__Profile *profile, GError **error)
{
    VirtualHardware newest;
    if (!hypervisor_choose_hardware(hypervisor, profile->accelerator, &newest, error))
        return false;
    bool kvm = profile->accelerator == RECORD__ACCELERATOR__ACCELERATOR_KVM;
    g_autofree char *capabilities = virConnectGetDomainCapabilities(
        hypervisor_connection(hypervisor), hypervisor_emulator(hypervisor), "x86_64",
        profile->machine_type, kvm ? "kvm" : "qemu", 0);
    if (!capabilities && virGetLastErrorCode() != VIR_ERR_INVALID_ARG)
        return fail_libvirt(error, "libvirt cannot use QEMU");
    if (!capabilities)
        return fail(error, TINE_ERROR_UNSUPPORTED,
                    "its memory needs the machine type %s, which this QEMU does not have",
                    profile->machine_type);

    if (!lists_model(capabilities, profile->cpu_model, "[a-z]+"))
        return fail(error, TINE_ERROR_UNSUPPORTED,
                    "its memory needs the CPU model %s, which this QEMU does not have",
                    profile->cpu_model);
    /* A model that lacks features is accepted in two cases: it is the one that new VMs get on this
     * host, or a user chose it under TCG, which emulates the same features on any host. */
    return (profile->keeps_cpu_model && !kvm) ||
           lists_model(capabilities, profile->cpu_model, "yes") ||
           g_str_equal(profile->cpu_model, newest.cpu_model) ||
           fail(error, TINE_ERROR_UNSUPPORTED,
                "its memory needs the CPU model %s, some of whose features this host lacks",
                profile->cpu_model);
}

static bool has_passed(QemuCapabilities *capabilities, const char *hardware)
{
    LOCK_SCOPE(&capabilities->lock);
    return g_hash_table_contains(capabilities->offered, hardware);
}

bool qemu_capabilities_check(QemuCapabilities *capabilities, const Record__Profile *profile,
                             GError **error)
{
    g_autofree char *hardware = g_strdup_printf(
        "%u %d %s %s %d", qemu_capabilities_refresh(capabilities), profile->accelerator,
        profile->machine_type, profile->cpu_model, profile->keeps_cpu_model);
    if (has_passed(capabilities, hardware))
        return true;
    if (!ask_libvirt(capabilities->hypervisor, profile, error))
        return false;
    LOCK_SCOPE(&capabilities->lock);
    g_hash_table_add(capabilities->offered, g_steal_pointer(&hardware));
    return true;
}
