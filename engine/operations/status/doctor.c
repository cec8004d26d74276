/* Each check fails with the error that the real work would meet, which names the fix. */
#include "engine/operations/status/status.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "cow-store/disk/export.h"
#include "engine/network/rules/upstream.h"
#include "engine/operations/images/accelerator.h"
#include "engine/operations/images/image.h"
#include "engine/qemu/launcher.h"
#include "engine/qemu/versions.h"
#include "engine/vm/compatibility.h"
#include "guest-agent/scan/contract.h"
#include "images/build.h"
#include "images/programs/confinement.h"
#include "images/programs/program.h"
#include "snapshot/memory/mapper/protocol.h"
#include "snapshot/profile.h"

#define LOW_SPACE_BYTES (UINT64_C(4) << 30)

enum {
    OLD_IMAGE_DAYS = 30
};

static void finding_free(void *finding)
{
    g_free(((Finding *)finding)->detail);
    g_free(finding);
}

G_GNUC_PRINTF(4, 5)
static void report(GPtrArray *findings, const char *subject, Severity severity, const char *format,
                   ...)
{
    va_list arguments;
    va_start(arguments, format);
    Finding finding = {subject, severity, g_strdup_vprintf(format, arguments)};
    va_end(arguments);
    g_ptr_array_add(findings, g_memdup2(&finding, sizeof finding));
}

/* Reports and clears `*error` if it is set, and otherwise `good`. Returns whether all is well. */
static bool report_result(GPtrArray *findings, const char *subject, GError **error,
                          const char *good)
{
    bool well = !*error;
    report(findings, subject, well ? SEVERITY_OK : SEVERITY_PROBLEM, "%s",
           well ? good : (*error)->message);
    g_clear_error(error);
    return well;
}

static bool check_programs(GPtrArray *findings)
{
    g_autoptr(GError) error = NULL;
    const char *own[] = {LAUNCHER_NAME, MAPPER_LIBRARY, DISK_SERVER_PROGRAM,
                         SCAN_PROGRAM,  "tine-agent",   "tine-assemble"};
    for (size_t i = 0; i < G_N_ELEMENTS(own) && !error; i++)
        g_free(program_find_own(own[i], &error));
    bool well = report_result(findings, "installation", &error, "Tine " TINE_VERSION);

    g_autofree char *qemu = hypervisor_find_qemu(&error);
    well &= report_result(findings, "qemu", &error, qemu);

    if (qemu) {
        g_autofree char *versions = versions_check(&error);
        well &= report_result(findings, "versions", &error, versions);
    }

    QemuUser user;
    qemu_user_find(&user, &error);
    g_autofree char *runs_as = g_strconcat("QEMU runs as ", user.name ?: g_get_user_name(), NULL);
    well &= report_result(findings, "user", &error, runs_as);

    image_check_host(&error);
    report_result(findings, "images", &error, "they can be built here");

    g_autofree char *git = program_find("git", "git", &error);
    if (!git)
        fail_context(&error, "'tine run' and 'tine diff --patch' cannot tell what is ignored");
    report_result(findings, "git", &error, git);
    return well;
}

static void check_upgrade(GPtrArray *findings)
{
    struct stat running;
    if (stat("/proc/self/exe", &running) == 0 && running.st_nlink == 0)
        report(findings, "engine", SEVERITY_WARNING,
               "tined was replaced while this one ran; run 'tine engine stop', which leaves the "
               "VMs running for the new one");
}

static bool check_hypervisor(Engine *engine, GPtrArray *findings)
{
    g_autoptr(GError) error = NULL;
    const char *machine_type =
        driver_start(engine_driver(engine), &error)
            ? qemu_capabilities_machine_type(driver_capabilities(engine_driver(engine)),
                                             RECORD__ACCELERATOR__ACCELERATOR_TCG, &error)
            : NULL;
    g_autofree char *pinned = g_strconcat("new VMs get the machine type ", machine_type, NULL);
    if (!report_result(findings, "libvirt", &error, pinned))
        return false;

    g_autofree char *reason = NULL;
    KvmVerdict verdict = accelerator_verdict(engine, &reason);
    g_autofree char *remedy = kvm_remedy(engine_driver(engine));
    if (verdict == KVM_SLOW || verdict == KVM_UNUSABLE)
        report(findings, "accelerator", SEVERITY_WARNING,
               "TCG, which emulates and is slower than KVM: %s; %s", reason, remedy);
    else
        report(findings, "accelerator", SEVERITY_OK, "%s",
               verdict == KVM_WORKS
                   ? "KVM, on which a guest has been restored"
                   : "KVM if a test guest works on it at the next create, and otherwise TCG");
    return true;
}

/* NULL if it has no memory to lose. An image's boot is made again where it does not suit. */
static const Record__Profile *profile_of_memory(Entry *entry)
{
    if (entry_kind(entry) == KIND_VM)
        return entry->vm->run || entry->vm->state == RECORD__STATE__STATE_SUSPENDED
                   ? entry->vm->profile
                   : NULL;
    const Record__Snapshot *snapshot = entry->snapshot;
    return snapshot->content->memory && !*snapshot->boot_key ? snapshot->profile : NULL;
}

static void check_states(Engine *engine, GPtrArray *findings, Task *task)
{
    g_autoptr(GPtrArray) entries = catalog_list(engine_catalog(engine), KIND_VM | KIND_SNAPSHOT);
    for (size_t i = 0; i < entries->len && task_check(task, NULL); i++) {
        Entry *entry = entries->pdata[i];
        const Record__Profile *profile = profile_of_memory(entry);
        g_autoptr(GError) error = NULL;
        if (!profile || compatibility_check(engine_driver(engine), profile, &error))
            continue;
        bool runs = entry_kind(entry) == KIND_VM && entry->vm->run;
        report(findings, "state", SEVERITY_WARNING, "the %s '%s' %s: %s",
               kind_describe(entry_kind(entry)), entry->name,
               runs ? "runs, but cannot be forked or resumed here" : "cannot start here",
               error->message);
    }
}

static void check_image(Engine *engine, Entry *image, GPtrArray *findings)
{
    int64_t days = MAX(g_get_real_time() - image->created_unix_us, 0) / G_TIME_SPAN_DAY;
    g_autofree char *age = g_strdup_printf("'%s' is %" PRId64 " %s old", image->name, days,
                                           days == 1 ? "day" : "days");
    g_autofree char *failure = engine_get_rebuild_failure(engine, image->id);
    if (failure)
        report(findings, "image", SEVERITY_WARNING,
               "%s, and lacks the changes of this version of Tine until 'tine image update %s' "
               "succeeds: %s",
               age, image->name, failure);
    else if (image_is_outdated(image))
        report(findings, "image", SEVERITY_OK,
               "%s; its recipe has changed, so the next VM builds it again", age);
    else if (recipe_find(image->name) && days > OLD_IMAGE_DAYS)
        report(findings, "image", SEVERITY_WARNING,
               "%s; 'tine image update %s' gets Debian's fixes since then", age, image->name);
    else
        report(findings, "image", SEVERITY_OK, "%s", age);
}

static void check_images(Engine *engine, GPtrArray *findings)
{
    g_autoptr(GPtrArray) images = catalog_list(engine_catalog(engine), KIND_IMAGE);
    for (size_t i = 0; i < images->len; i++)
        check_image(engine, images->pdata[i], findings);
}

static void check_memory(Engine *engine, GPtrArray *findings)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(MemoryReservation) reservation = host_memory_reserve_spare(
        engine_platform(engine)->host_memory, 1, host_memory_cost_of_restore(), &error);
    if (!reservation)
        report(findings, "memory", SEVERITY_WARNING, "%s", error->message);
}

static void check_confinement(GPtrArray *findings)
{
    int version = landlock_version();
    if (version < LANDLOCK_VERSION_FILES)
        report(findings, "confinement", SEVERITY_WARNING,
               "this kernel has no Landlock, so a guest that broke out of QEMU could change other "
               "VMs; add landlock to its lsm= option");
    else
        report(findings, "confinement", SEVERITY_OK,
               "Landlock %d keeps each QEMU from the others%s", version,
               version < LANDLOCK_VERSION_SOCKETS ? ", but not from their sockets" : "");
}

static void check_proxy(GPtrArray *findings)
{
    g_auto(GStrv) environment = g_get_environ();
    g_autoptr(GError) problem = NULL;
    g_autoptr(Upstreams) upstreams = upstreams_new(environment, &problem);
    g_autofree char *proxies = upstreams_describe(upstreams);
    if (problem)
        report(findings, "proxy", SEVERITY_WARNING, "%s", problem->message);
    else if (proxies)
        report(findings, "proxy", SEVERITY_OK, "guests reach the internet through %s", proxies);
}

static void check_home(Engine *engine, GPtrArray *findings)
{
    const char *home = home_directory(engine_home(engine));
    struct statfs status = {0};
    statfs(home, &status);
    uint64_t free_bytes = (uint64_t)status.f_bavail * status.f_bsize;
    g_autofree char *space = size_describe(free_bytes >> 30 << 30 ?: free_bytes >> 20 << 20);
    if (catalog_damaged_count(engine_catalog(engine)) > 0)
        report(findings, "home", SEVERITY_PROBLEM,
               "%zu records in %s are damaged, and their VMs or snapshots are not listed; "
               "'tine fsck' names them, and 'tine rm ID' gives one up",
               catalog_damaged_count(engine_catalog(engine)), home);
    else if (status.f_type == TMPFS_MAGIC)
        report(findings, "home", SEVERITY_WARNING,
               "%s is in memory, so snapshots will not outlast the host; move TINE_HOME", home);
    else
        report(findings, "home", free_bytes < LOW_SPACE_BYTES ? SEVERITY_WARNING : SEVERITY_OK,
               "%s has %s free%s", home, space,
               free_bytes < LOW_SPACE_BYTES ? "; make room, or move TINE_HOME" : "");
}

GPtrArray *engine_diagnose(Engine *engine, Task *task)
{
    GPtrArray *findings = g_ptr_array_new_with_free_func(finding_free);
    if (check_programs(findings) && check_hypervisor(engine, findings))
        check_states(engine, findings, task);
    check_images(engine, findings);
    check_upgrade(findings);
    check_memory(engine, findings);
    check_confinement(findings);
    check_proxy(findings);
    check_home(engine, findings);
    return findings;
}
