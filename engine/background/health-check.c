#include <malloc.h>
#include <signal.h>

#include "cow-store/disk/export.h"
#include "engine/background/background.h"
#include "engine/operations/lifecycle/steps.h"
#include "engine/operations/network/ports.h"

enum {
    CHECK_PERIOD_US = 5 * G_USEC_PER_SEC,
    /* Between tries to move a guest to a new QEMU, each of which pauses it. */
    REPLACE_DELAY_US = 60 * G_USEC_PER_SEC,
};

/* Repairing a VM */

void job_restore_files(Job *job)
{
    const Record__Run *run = job->entry->vm->run;
    g_autoptr(GError) error = NULL;
    if (run && job->vm->disk &&
        !export_restore(home_exports_directory(engine_home(job->engine)), run->export_name,
                        job->vm->disk, &error))
        g_warning("cannot restore the export of '%s': %s", job->entry->name, error->message);
    job_restore_sockets(job);
}

/* Landlock ties a QEMU to the folders that it started with, so it cannot reach the disk server
 * through one that was made again. */
static bool needs_new_qemu(Vm *vm)
{
    Machine *machine = vm->process->machine;
    return machine_is_unmanaged(machine) || machine_is_unreachable(machine) ||
           (vm_is_stalled(vm) && !machine_has_folder(machine));
}

/* A wake is refused while the engine stops, and the next engine must then resume the VM. */
static void leave_hibernated(Job *job, const char *reason)
{
    link_refuse_wake(job->vm->link, reason);
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    draft.vm.hibernated = true;
    draft.vm.idled = false;
    job_commit(job, &draft, NULL); /* or else it wakes when it is used */
}

/* It suspends as for an idle VM, so that calls under way go on. */
static bool replace_qemu(Job *job)
{
    QemuProcess *process = job->vm->process;
    if (g_get_monotonic_time() < process->replace_after_us)
        return false;
    process->replace_after_us = g_get_monotonic_time() + REPLACE_DELAY_US;
    task_persist(job->task); /* so that an engine that stops does not leave it half moved */
    g_message("moving '%s' to a new QEMU, since its own has lost its files", job->entry->name);
    g_autoptr(GError) error = NULL;
    link_doze(job->vm->link, 0);
    bool replaced = job_suspend(job, SUSPEND_DOZING, &error) && job_wake(job, &error);
    if (!replaced)
        g_warning("cannot move '%s' to a new QEMU: %s", job->entry->name, error->message);
    if (!replaced && !job->vm->process)
        leave_hibernated(job, error->message);
    return replaced;
}

bool job_repair(Job *job)
{
    if (!home_folder_check(home_folder(engine_home(job->engine)), NULL))
        return true;
    job_restore_files(job);
    /* One that is leased goes with the engine. */
    return !job->vm->process || job->entry->vm->leased || !needs_new_qemu(job->vm) ||
           replace_qemu(job);
}

static int64_t repair_vm(const Work *work)
{
    g_autoptr(Job) job = job_begin(work->engine, work->vm_id, JOB_MODIFY, work->task, NULL);
    if (!job)
        return engine_has_entry(work->engine, work->vm_id) ? CHECK_PERIOD_US : TIME_NEVER;
    job->resets_idle_time = false;
    return job_repair(job) ? TIME_NEVER : CHECK_PERIOD_US;
}

void health_check_repair_vm(Scheduler *scheduler, const char *vm_id)
{
    scheduler_add(scheduler, repair_vm, vm_id, NULL, 0);
}

/* Checking */

static void repair_driver(HealthCheck *check, Driver *driver)
{
    g_autoptr(GError) error = NULL;
    bool repaired = driver_repair(driver, &error);
    if (!repaired && g_strcmp0(error->message, check->last_failure) != 0)
        g_warning("%s", error->message);
    g_free(check->last_failure);
    check->last_failure = repaired ? NULL : g_strdup(error->message);
}

static void check_vm(const Work *work, Entry *entry, bool driver_was_repaired)
{
    const Record__Run *run = entry->vm->run;
    const char *exports = home_exports_directory(engine_home(work->engine));
    /* libvirt's word of a QEMU's end can wait behind its work for another machine, and recording
     * the end can fail. */
    if (run && kill(run->pid, 0) < 0 && errno == ESRCH)
        engine_note_vm_event(work->engine, entry->id, VM_EVENT_EXITED);
    if ((run && (driver_was_repaired || !export_exists(exports, run->export_name))) ||
        entry_lacks_socket(entry))
        health_check_repair_vm(work->scheduler, entry->id);
}

static int64_t check_health(const Work *work)
{
    HealthCheck *check = work->data;
    repair_driver(check, engine_driver(work->engine));
    unsigned repair_count = driver_repair_count(engine_driver(work->engine));
    g_autoptr(GPtrArray) vms = catalog_list(engine_catalog(work->engine), KIND_VM);
    for (size_t i = 0; i < vms->len; i++)
        check_vm(work, vms->pdata[i], repair_count != check->seen_repair_count);
    check->seen_repair_count = repair_count;

    /* By itself, malloc keeps what each thread's arena has had at most. */
    foreground_await_idle(engine_platform(work->engine)->foreground, work->task);
    malloc_trim(0);
    return CHECK_PERIOD_US;
}

void health_check_start(HealthCheck *check, Scheduler *scheduler)
{
    scheduler_add(scheduler, check_health, NULL, check, CHECK_PERIOD_US);
}
