/* After a restart, the entries are the truth. What they name is taken over; the rest was half made
 * or half removed when the last engine ended, and goes. */
#include <sys/resource.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/disk/export.h"
#include "engine/background/background.h"
#include "engine/operations/lifecycle/lifecycle.h"
#include "engine/operations/network/ports.h"

enum {
    /* A VM takes a few more, but the engine that started them all must not be refused. */
    OWN_DESCRIPTORS = 16,
    DESCRIPTORS_PER_VM = 11,
};

/* Where they run out, GLib aborts, and other code passes over a file that it cannot read. */
bool recovery_check_descriptors(size_t running_vms, GError **error)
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
static void remove_forward_sockets(const Home *home)
{
    g_autofree char *directory = home_path(home, HOME_FORWARDS, NULL);
    g_auto(GStrv) names = directory_list(directory);
    for (char **name = names; *name; name++) {
        g_autofree char *path = home_path(home, HOME_FORWARDS, *name);
        unlink(path);
    }
}

/* Also those that libvirt and the runtime folder no longer know of. */
static void end_unnamed_processes(Driver *driver, GHashTable *named)
{
    const GPtrArray *found = driver_found_processes(driver);
    if (driver_hypervisor(driver))
        machine_sweep(driver_hypervisor(driver), named);
    else
        home_processes_retire_disk_servers(found, 0);
    for (size_t i = 0; i < found->len; i++) {
        const HomeProcess *process = found->pdata[i];
        if (process->is_ours && process->machine_id &&
            !g_hash_table_contains(named, process->machine_id))
            home_process_kill(process);
    }
}

static bool remove_unnamed(Engine *engine, GError **error)
{
    const Home *home = engine_home(engine);
    g_autoptr(GPtrArray) vms = catalog_list(engine_catalog(engine), KIND_VM);
    g_autoptr(GHashTable) named = list_named(vms);
    end_unnamed_processes(engine_driver(engine), named);
    remove_forward_sockets(home);

    g_auto(GStrv) exports = directory_list(home_exports_directory(home));
    for (char **name = exports; *name; name++)
        if (!g_hash_table_contains(named, *name) &&
            !export_remove(home_exports_directory(home), *name, error))
            return false;

    /* A record that cannot be read may name any disk. */
    if (catalog_damaged_count(engine_catalog(engine)) > 0) {
        g_warning("%zu records are damaged", catalog_damaged_count(engine_catalog(engine)));
        return true;
    }
    g_autofree char *disks = home_path(home, HOME_DISKS, NULL);
    g_auto(GStrv) disk_ids = directory_list(disks);
    for (char **id = disk_ids; *id; id++) {
        g_autofree char *directory = home_path(home, HOME_DISKS, *id);
        if (!g_hash_table_contains(named, *id) && !disk_delete(directory, error))
            return false;
    }
    return true;
}

static const char *describe_failure(const Job *job, MachineEnd end)
{
    const Record__Run *run = job->entry->vm->run;
    const HomeProcess *process =
        home_processes_get(driver_found_processes(engine_driver(job->engine)), run->id, run->pid);
    if (process && !process->is_ours)
        return "this home is a copy, and the VM's QEMU belongs to the original";
    if (end == MACHINE_UNREACHABLE)
        return "its sockets in the runtime folder were deleted, so its QEMU could not be reached, "
               "and was ended";
    if (end == MACHINE_PANICKED)
        return "the guest's kernel panicked while no engine was running";
    if (end == MACHINE_KVM_FAILED)
        return "KVM stopped the guest with an internal error while no engine was running";
    return "its QEMU ended, or the host restarted, while no engine was running";
}

static void record_missed_end(Job *job)
{
    MachineEnd end = job->vm->last_end;
    export_remove(home_exports_directory(engine_home(job->engine)),
                  job->entry->vm->run->export_name, NULL);
    /* The engine's start does not wait for a boot. */
    if (end == MACHINE_REBOOTED) {
        vm_notify(job->vm, VM_EVENT_EXITED);
        return;
    }
    /* With the disk full, the engine must still start, for `rm`. A later job tries again. */
    g_autoptr(GError) error = NULL;
    if (!job_halt_vm(job, end == MACHINE_POWERED_OFF ? NULL : describe_failure(job, end), &error))
        g_warning("cannot record what became of '%s': %s", job->entry->name, error->message);
}

static bool recover_vm(Engine *engine, Scheduler *scheduler, Entry *entry, GError **error)
{
    g_autoptr(Policy) policy = policy_new(entry->vm->policy, NULL, NULL, error);
    if (!policy || !engine_add_vm(engine, &(VmSpec){entry->id, entry->name, policy, NULL}, error))
        return fail_context(error, "cannot take over '%s'", entry->name);
    g_autoptr(Job) job = job_begin(engine, entry->id, JOB_EVENT, NULL, error);
    if (!job)
        return false;
    Vm *vm = job->vm;
    if (!entry_is_running(entry))
        vm_follow_record(vm, entry->vm);

    /* A disk that does not open says so again when it is needed. */
    if (!entry->vm->content)
        vm_open_disk(vm, entry->vm->disk_id, NULL);
    job_restore_files(job);
    job_open_forwards(job);
    if (!entry_is_running(entry))
        return true;

    if (driver_hypervisor(engine_driver(engine)) && !vm_adopt(vm, entry->vm, error))
        return fail_context(error, "cannot adopt '%s' (process %d)", entry->name,
                            entry->vm->run->pid);
    if (!vm->process)
        record_missed_end(job);
    else if (machine_is_unmanaged(vm->process->machine))
        health_check_repair_vm(scheduler, entry->id);
    if (vm->has_old_agent)
        vm_notify(vm, VM_EVENT_OLD_AGENT);
    return true;
}

static bool recover_vms(Engine *engine, Scheduler *scheduler, GPtrArray *vms, bool suspended,
                        GError **error)
{
    for (size_t i = 0; i < vms->len; i++) {
        Entry *entry = vms->pdata[i];
        if ((entry->vm->state == RECORD__STATE__STATE_SUSPENDED) == suspended &&
            !recover_vm(engine, scheduler, entry, error))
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
static bool protect_vms(Driver *driver, GPtrArray *vms, const char *runtime)
{
    bool any_survives = false;
    for (size_t i = 0; i < vms->len; i++) {
        const Record__Run *run = ((Entry *)vms->pdata[i])->vm->run;
        const HomeProcess *process =
            run ? home_processes_get(driver_found_processes(driver), run->id, run->pid) : NULL;
        any_survives |= process && process->is_ours;
        if (run && runtime)
            machine_protect_from_libvirt(runtime, run->id, run->pid);
    }
    return any_survives;
}

/* If libvirt cannot be reached, the VMs may be well; so fail, and record nothing of them. */
static bool prepare_adoption(Engine *engine, GError **error)
{
    g_autoptr(GPtrArray) vms = catalog_list(engine_catalog(engine), KIND_VM);
    g_autofree char *runtime = runtime_find(home_directory(engine_home(engine)));
    if (!protect_vms(engine_driver(engine), vms, runtime) && !runtime)
        return true;
    size_t running = engine_count_running_vms(engine);
    if (running == 0) {
        driver_start(engine_driver(engine), NULL); /* whoever needs it meets the same error */
        return true;
    }
    return (recovery_check_descriptors(running, error) &&
            driver_start(engine_driver(engine), error)) ||
           fail_context(error, "cannot adopt running VMs");
}

bool recovery_run(Engine *engine, Scheduler *scheduler, GError **error)
{
    if (!prepare_adoption(engine, error))
        return false;

    /* First, since a VM that has been adopted may reboot, and so make what no entry names yet. */
    if (!remove_unnamed(engine, error))
        return false;
    fault_point("recovery.swept");
    g_autoptr(GPtrArray) vms = catalog_list(engine_catalog(engine), KIND_VM);
    /* The suspended come last, since a connection may wake them at once, and start the driver. */
    if (!recover_vms(engine, scheduler, vms, false, error) ||
        !recover_vms(engine, scheduler, vms, true, error))
        return false;
    for (size_t i = 0; i < vms->len; i++)
        if (((Entry *)vms->pdata[i])->vm->leased)
            end_lease(engine, vms->pdata[i]);
    return true;
}
