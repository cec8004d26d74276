/* After a restart, the entries are the truth. What they name is taken over; the rest was half made
 * or half removed when the last engine ended, and goes. */
#include <sys/resource.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/disk/export.h"
#include "engine/core/job.h"
#include "engine/operations/network/ports.h"
#include "engine/background/repair.h"

enum {
    /* A VM takes a few more, but the engine that started them all must not be refused. */
    OWN_DESCRIPTORS = 16,
    DESCRIPTORS_PER_VM = 11,
};

/* Where they run out, GLib aborts, and other code passes over a file that it cannot read. */
bool engine_check_descriptors(size_t running_vms, GError **error)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    g_auto(GStrv) open = directory_read("/proc/self/fd", NULL);
    size_t needed = OWN_DESCRIPTORS + running_vms * DESCRIPTORS_PER_VM;
    return (open && g_strv_length(open) + needed <= limit.rlim_cur) ||
           fail(error, TINE_ERROR_EXHAUSTED,
                "the engine may have only %ju open files, which is too "
                "few; raise 'ulimit -n'. Any VMs run on meanwhile",
                (uintmax_t)limit.rlim_cur);
}

/* The ids and names that entries refer to. They are all random, so one set holds every kind. */
static GHashTable *list_named(GPtrArray *vms)
{
    GHashTable *named = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < vms->len; i++) {
        const Record__Vm *vm = ((Entry *)vms->pdata[i])->vm;
        g_hash_table_add(named, vm->disk_id);
        if (vm->run) {
            g_hash_table_add(named, vm->run->id);
            g_hash_table_add(named, vm->run->export_name);
        }
    }
    return named;
}

/* Those that entries name are made again. */
static void remove_forward_sockets(Platform *platform)
{
    g_autofree char *directory = platform_path(platform, HOME_FORWARDS, NULL);
    g_auto(GStrv) names = directory_list(directory);
    for (char **name = names; *name; name++) {
        g_autofree char *path = platform_path(platform, HOME_FORWARDS, *name);
        unlink(path);
    }
}

/* Also those that libvirt and the runtime folder no longer know of. */
static void end_unnamed_processes(Platform *platform, GHashTable *named)
{
    if (platform->hypervisor)
        machine_sweep(platform->hypervisor, named);
    else
        home_processes_retire_disk_servers(platform->survivors, 0);
    for (size_t i = 0; i < platform->survivors->len; i++) {
        const HomeProcess *survivor = platform->survivors->pdata[i];
        if (survivor->is_ours && survivor->machine_id &&
            !g_hash_table_contains(named, survivor->machine_id))
            home_process_kill(survivor);
    }
}

static bool sweep(Engine *engine, GError **error)
{
    Platform *platform = engine->platform;
    g_autoptr(GPtrArray) vms = catalog_list(engine->catalog, KIND_VM);
    g_autoptr(GHashTable) named = list_named(vms);
    end_unnamed_processes(platform, named);
    remove_forward_sockets(platform);

    g_auto(GStrv) exports = directory_list(platform->exports_directory);
    for (char **name = exports; *name; name++)
        if (!g_hash_table_contains(named, *name) &&
            !export_remove(platform->exports_directory, *name, error))
            return false;

    /* A record that cannot be read may name any disk. */
    if (catalog_damaged_count(engine->catalog) > 0) {
        g_warning("%zu records are damaged", catalog_damaged_count(engine->catalog));
        return true;
    }
    g_autofree char *disks = platform_path(platform, HOME_DISKS, NULL);
    g_auto(GStrv) disk_ids = directory_list(disks);
    for (char **id = disk_ids; *id; id++) {
        g_autofree char *directory = platform_path(platform, HOME_DISKS, *id);
        if (!g_hash_table_contains(named, *id) && !disk_delete(directory, error))
            return false;
    }
    return true;
}

static const char *describe_failure(const Job *job, MachineEnd end)
{
    const Record__Run *run = job->entry->vm->run;
    const HomeProcess *survivor = home_processes_get(job->engine->platform->survivors, run->id, run->pid);
    if (survivor && !survivor->is_ours)
        return "this home is a copy, and the VM's QEMU belongs to the original";
    if (end == MACHINE_UNREACHABLE)
        return "its sockets in the runtime folder were deleted, so its QEMU could not be reached, "
               "and was ended";
    if (end == MACHINE_PANICKED)
        return "the guest's kernel panicked while no engine was running";
    return "its QEMU ended, or the host restarted, while no engine was running";
}

static void record_end(Job *job, MachineEnd end)
{
    /* The engine's start does not wait for a boot. */
    if (end == MACHINE_REBOOTED) {
        job->vm->unrecorded_end = end;
        engine_attend_vm(job->engine, job->vm);
        return;
    }
    /* With the disk full, the engine must still start, for `rm`. A later job tries again. */
    g_autoptr(GError) error = NULL;
    if (!job_halt_vm(job, end == MACHINE_POWERED_OFF ? NULL : describe_failure(job, end), &error))
        g_warning("cannot record what became of '%s': %s", job->entry->name, error->message);
}

static bool recover_vm(Engine *engine, Entry *entry, GError **error)
{
    g_autoptr(Policy) policy = policy_new(entry->vm->policy, NULL, NULL, error);
    if (!policy || !engine_add_vm(engine, &(VmSpec){entry->id, entry->name, policy, NULL}, error))
        return fail_context(error, "cannot take over '%s'", entry->name);
    g_autoptr(Job) job = job_take(engine, entry->id, NULL, error);
    if (!job)
        return false;
    link_set_asleep(job->vm->link, entry->vm->state == RECORD__STATE__STATE_SUSPENDED);

    /* A disk that does not open says so again when it is needed. */
    if (!entry->vm->content)
        vm_open_disk(job->vm, entry->vm->disk_id, NULL);
    job_restore_files(job);
    job_open_forwards(job);
    if (entry->vm->state != RECORD__STATE__STATE_RUNNING)
        return true;

    MachineEnd end = MACHINE_DIED;
    if (engine->platform->hypervisor && !vm_adopt(job->vm, entry->vm, &end, error))
        return fail_context(error, "cannot adopt '%s' (process %d)", entry->name,
                            entry->vm->run->pid);
    if (end == MACHINE_RUNNING &&
        (job->vm->has_old_agent || machine_is_unmanaged(job->vm->run->machine)))
        engine_attend_vm(engine, job->vm);
    if (end == MACHINE_RUNNING)
        return true;

    export_remove(engine->platform->exports_directory, entry->vm->run->export_name, NULL);
    record_end(job, end);
    return true;
}

static bool recover_vms(Engine *engine, GPtrArray *vms, bool suspended, GError **error)
{
    for (size_t i = 0; i < vms->len; i++) {
        Entry *entry = vms->pdata[i];
        if ((entry->vm->state == RECORD__STATE__STATE_SUSPENDED) == suspended &&
            !recover_vm(engine, entry, error))
            return false;
    }
    return true;
}

/* Its call ended with the last engine. If it cannot go now, it is tried again at the next start. */
static void end_lease(Engine *engine, const Entry *entry)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Entry) removed = engine_remove(engine, entry->id, true, NULL, &error);
    if (!removed)
        g_warning("%s", error->message);
}

/* Returns whether any has a process of this home. */
static bool protect_vms(Platform *platform, GPtrArray *vms, const char *runtime)
{
    bool any_survives = false;
    for (size_t i = 0; i < vms->len; i++) {
        const Record__Run *run = ((Entry *)vms->pdata[i])->vm->run;
        const HomeProcess *survivor =
            run ? home_processes_get(platform->survivors, run->id, run->pid) : NULL;
        any_survives |= survivor && survivor->is_ours;
        if (run && runtime)
            machine_protect_from_libvirt(runtime, run->id, run->pid);
    }
    return any_survives;
}

/* If libvirt cannot be reached, the VMs may be well; so fail, and record nothing of them. */
static bool prepare_adoption(Engine *engine, GError **error)
{
    g_autoptr(GPtrArray) vms = catalog_list(engine->catalog, KIND_VM);
    g_autofree char *runtime = runtime_find(engine->platform->home);
    if (!protect_vms(engine->platform, vms, runtime) && !runtime)
        return true;
    size_t running = engine_status(engine).running_vms;
    if (running == 0) {
        platform_start(engine->platform, NULL); /* whoever needs it meets the same error */
        return true;
    }
    return (engine_check_descriptors(running, error) && platform_start(engine->platform, error)) ||
           fail_context(error, "cannot adopt running VMs");
}

bool engine_recover(Engine *engine, GError **error)
{
    if (!prepare_adoption(engine, error))
        return false;

    /* First, since a VM that has been adopted may reboot, and so make what no entry names yet. */
    if (!sweep(engine, error))
        return false;
    fault_point("recovery.swept");
    g_autoptr(GPtrArray) vms = catalog_list(engine->catalog, KIND_VM);
    /* The suspended come last, since a connection may wake them at once, and start the platform. */
    if (!recover_vms(engine, vms, false, error) || !recover_vms(engine, vms, true, error))
        return false;
    for (size_t i = 0; i < vms->len; i++)
        if (((Entry *)vms->pdata[i])->vm->leased)
            end_lease(engine, vms->pdata[i]);
    return true;
}
