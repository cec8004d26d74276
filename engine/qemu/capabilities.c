#include "engine/qemu/capabilities.h"

#include <fcntl.h>
#include <libvirt/virterror.h>
#include <stdio.h>
#include <sys/stat.h>

#include "cow-store/base/scope.h"
#include "engine/qemu/cpu-query.h"
#include "engine/qemu/cpu.h"
#include "engine/qemu/launcher.h"
#include "snapshot/name.h"
#include "snapshot/profile.h"

#define KVM RECORD__ACCELERATOR__ACCELERATOR_KVM

/* Profile 1 gave this model to a guest whose host had no other in full. */
#define FALLBACK_CPU_MODEL "Westmere"

enum {
    TOUCH_DELAY_US = 50 * 1000,
    KVM_RETRY_DELAY_US = 60 * G_USEC_PER_SEC,
};

/* On these a guest's kernel would hang before its first message. */
static const char *const cpu_models_32_bit[] = {
    "486", "athlon", "coreduo", "kvm32", "n270", "pentium", "pentium2", "pentium3", "qemu32", NULL,
};

/* What an accelerator makes of a model. */
typedef struct {
    CpuExpansions expansions;
    Record__Cpu cpu;
} ResolvedCpu;

/* Each key begins with the generation. Nothing is removed, so callers can keep what they get. */
struct QemuCapabilities {
    Hypervisor *hypervisor;
    char *qemu_path;
    _Atomic int64_t lacks_kvm_until_us;

    pthread_mutex_t lock;
    struct stat qemu;
    unsigned generation;
    GHashTable *descriptions; /* libvirt's XML, for an accelerator and a machine type */
    GHashTable *cpus;         /* a ResolvedCpu, for an accelerator and a model */
};

static void resolved_cpu_free(void *data)
{
    ResolvedCpu *resolved = data;
    cpu_expansions_clear(&resolved->expansions);
    g_free(resolved);
}

QemuCapabilities *qemu_capabilities_new(Hypervisor *hypervisor)
{
    QemuCapabilities *capabilities = g_new(QemuCapabilities, 1);
    *capabilities = (QemuCapabilities){
        .hypervisor = hypervisor,
        .qemu_path = runtime_path(hypervisor_runtime(hypervisor), LAUNCHER_QEMU_NAME),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .descriptions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .cpus = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, resolved_cpu_free),
    };
    stat(capabilities->qemu_path, &capabilities->qemu);
    return capabilities;
}

void qemu_capabilities_free(QemuCapabilities *capabilities)
{
    g_hash_table_unref(capabilities->descriptions);
    g_hash_table_unref(capabilities->cpus);
    g_free(capabilities->qemu_path);
    g_free(capabilities);
}

/* Upgrades of QEMU */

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

/* The cache */

static char *make_key(QemuCapabilities *capabilities, Record__Accelerator accelerator,
                      const char *name, bool nested)
{
    return g_strdup_printf("%u %d %s %d", qemu_capabilities_refresh(capabilities), accelerator,
                           name, nested);
}

static void *look_up(QemuCapabilities *capabilities, GHashTable *table, const char *key)
{
    LOCK_SCOPE(&capabilities->lock);
    return g_hash_table_lookup(table, key);
}

/* Returns `value`, or else frees it and returns the one that another thread has added meanwhile. */
static void *remember(QemuCapabilities *capabilities, GHashTable *table, const char *key,
                      void *value, GDestroyNotify free_value)
{
    LOCK_SCOPE(&capabilities->lock);
    void *first = g_hash_table_lookup(table, key);
    if (first)
        free_value(value);
    else
        g_hash_table_insert(table, g_strdup(key), value);
    return first ?: value;
}

/* After a failure, libvirt's last error says why. */
static const char *describe_domains(QemuCapabilities *capabilities, Record__Accelerator accelerator,
                                    const char *machine_type)
{
    g_autofree char *key = make_key(capabilities, accelerator, machine_type, false);
    char *xml = look_up(capabilities, capabilities->descriptions, key);
    if (xml)
        return xml;
    Hypervisor *hypervisor = capabilities->hypervisor;
    xml = virConnectGetDomainCapabilities(hypervisor_connection(hypervisor),
                                          hypervisor_emulator(hypervisor), "x86_64", machine_type,
                                          accelerator == KVM ? "kvm" : "qemu", 0);
    return xml ? remember(capabilities, capabilities->descriptions, key, xml, g_free) : NULL;
}

static const char *describe_newest(QemuCapabilities *capabilities, Record__Accelerator accelerator,
                                   GError **error)
{
    const char *xml = describe_domains(capabilities, accelerator, "pc");
    if (!xml)
        fail_libvirt(error, "libvirt cannot use QEMU");
    return xml;
}

static ResolvedCpu *resolve_cpu(QemuCapabilities *capabilities, Record__Accelerator accelerator,
                                const char *model, bool nested, GError **error)
{
    g_autofree char *key = make_key(capabilities, accelerator, model, nested);
    ResolvedCpu *resolved = look_up(capabilities, capabilities->cpus, key);
    if (resolved)
        return resolved;
    resolved = g_new0(ResolvedCpu, 1);
    CpuExpansions *expansions = &resolved->expansions;
    if (!cpu_query(capabilities->hypervisor, accelerator, model, nested, expansions, error)) {
        resolved_cpu_free(resolved);
        return NULL;
    }
    resolved->cpu = cpu_from_expansion(accelerator, expansions->model, expansions->offered);
    return remember(capabilities, capabilities->cpus, key, resolved, resolved_cpu_free);
}

/* Hardware for a boot */

const char *qemu_capabilities_machine_type(QemuCapabilities *capabilities,
                                           Record__Accelerator accelerator, GError **error)
{
    const char *xml = describe_newest(capabilities, accelerator, error);
    if (!xml)
        return NULL;
    /* libvirt answers with the version that the alias "pc" stands for. */
    const char *element = strstr(xml, "<machine>");
    char name[64];
    if (element && sscanf(element, "<machine>%63[^<]", name) == 1)
        return g_intern_string(name);
    fail(error, TINE_ERROR_WRONG_STATE, "QEMU offers no machine type that Tine can use");
    return NULL;
}

bool qemu_capabilities_has_kvm(QemuCapabilities *capabilities)
{
    if (g_get_monotonic_time() < capabilities->lacks_kvm_until_us ||
        !describe_newest(capabilities, KVM, NULL))
        return false;
    /* Only a QEMU that exits has refused KVM. Whoever next needs one meets any other error. */
    g_autoptr(GError) cause = NULL;
    resolve_cpu(capabilities, KVM, cpu_default_model(KVM, false), false, &cause);
    if (!g_error_matches(cause, TINE_ERROR, TINE_ERROR_UNAVAILABLE))
        return true;
    capabilities->lacks_kvm_until_us = g_get_monotonic_time() + KVM_RETRY_DELAY_US;
    return false;
}

const char *qemu_capabilities_find_cpu_model(QemuCapabilities *capabilities,
                                             Record__Accelerator accelerator, const char *name,
                                             GError **error)
{
    const char *xml = describe_newest(capabilities, accelerator, error);
    if (!xml)
        return NULL;
    bool kvm = accelerator == KVM;
    g_autoptr(GRegex) pattern =
        g_regex_new("<model usable='([a-z]+)'[^>]*>([^<]+)</model>", 0, 0, NULL);
    g_autoptr(GString) usable = g_string_new(NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(pattern, xml, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *usability = g_match_info_fetch(match, 1);
        g_autofree char *model = g_match_info_fetch(match, 2);
        if ((kvm && !g_str_equal(usability, "yes")) || g_strv_contains(cpu_models_32_bit, model))
            continue;
        if (g_ascii_strcasecmp(model, name) == 0)
            return g_intern_string(model);
        g_string_append_printf(usable, " %s", model);
    }
    g_autofree char *quoted = name_quote(name);
    fail(error, TINE_ERROR_INVALID, "%s has no 64-bit CPU model %s on this host; it has:%s",
         kvm ? "KVM" : "TCG", quoted, usable->str);
    return NULL;
}

static bool fail_not_nested(const Record__Profile *profile, GError **error)
{
    if (profile->accelerator == KVM)
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "this host's KVM cannot be nested; load kvm_amd or kvm_intel with nested=1 and "
                    "run 'tine engine stop', or use --accel tcg");
    return fail(error, TINE_ERROR_INVALID,
                "under TCG only AMD's CPU models can be nested, and %s is not one",
                profile->cpu_model);
}

bool qemu_capabilities_choose_hardware(QemuCapabilities *capabilities, Record__Profile *profile,
                                       GError **error)
{
    Record__Accelerator accelerator = profile->accelerator;
    const char *machine_type = qemu_capabilities_machine_type(capabilities, accelerator, error);
    if (!machine_type)
        return false;
    const char *own =
        profile->keeps_cpu_model
            ? qemu_capabilities_find_cpu_model(capabilities, accelerator, profile->cpu_model, NULL)
            : NULL;
    const char *model = own ?: cpu_default_model(accelerator, profile->nested);
    ResolvedCpu *resolved = resolve_cpu(capabilities, accelerator, model, profile->nested, error);
    if (!resolved)
        return false;
    profile->version = PROFILE_VERSION;
    profile->machine_type = (char *)machine_type;
    profile->cpu_model = (char *)model;
    profile->keeps_cpu_model = own != NULL;
    profile->cpu = &resolved->cpu;
    return !profile->nested || cpu_has_virtualization(profile->cpu) ||
           fail_not_nested(profile, error);
}

/* Hardware for saved memory */

static bool lists_model(const char *xml, const char *model, const char *usable)
{
    g_autofree char *name = g_regex_escape_string(model, -1);
    g_autofree char *pattern = g_strdup_printf("<model usable='%s'[^>]*>%s</model>", usable, name);
    return g_regex_match_simple(pattern, xml, 0, 0);
}

/* For a profile that has only the model's name. TCG leaves out the same features on any host. */
static bool check_cpu_model(const char *xml, const Record__Profile *profile, GError **error)
{
    if (!lists_model(xml, profile->cpu_model, "[a-z]+"))
        return fail(error, TINE_ERROR_UNSUPPORTED,
                    "its memory needs the CPU model %s, which this QEMU does not have",
                    profile->cpu_model);
    return profile->accelerator != KVM || lists_model(xml, profile->cpu_model, "yes") ||
           g_str_equal(profile->cpu_model, FALLBACK_CPU_MODEL) ||
           fail(error, TINE_ERROR_UNSUPPORTED,
                "its memory needs the CPU model %s, some of whose features this host lacks",
                profile->cpu_model);
}

bool qemu_capabilities_check(QemuCapabilities *capabilities, const Record__Profile *profile,
                             GError **error)
{
    Record__Accelerator accelerator = profile->accelerator;
    if (!describe_newest(capabilities, accelerator, error))
        return false;
    const char *xml = describe_domains(capabilities, accelerator, profile->machine_type);
    if (!xml && virGetLastErrorCode() != VIR_ERR_INVALID_ARG)
        return fail_libvirt(error, "libvirt cannot use QEMU");
    if (!xml)
        return fail(error, TINE_ERROR_UNSUPPORTED,
                    "its memory needs the machine type %s, which this QEMU does not have",
                    profile->machine_type);
    if (!profile->cpu)
        return check_cpu_model(xml, profile, error);

    const ResolvedCpu *usual =
        resolve_cpu(capabilities, accelerator, cpu_default_model(accelerator, false), false, error);
    return usual && cpu_check_offered(profile->cpu, accelerator, usual->expansions.offered, error);
}
