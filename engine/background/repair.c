#include "engine/background/repair.h"

#include "cow-store/disk/export.h"
#include "engine/operations/network/ports.h"
#include "engine/operations/lifecycle/power.h"

enum {
    /* Each try pauses the guest. */
    RETRY_DELAY_US = 60 * G_USEC_PER_SEC
};

bool entry_lacks_files(const Platform *platform, const Entry *entry)
{
    const Record__Run *run = entry->vm->run;
    return (run && !export_exists(platform->exports_directory, run->export_name)) ||
           entry_lacks_socket(entry);
}

void job_restore_files(Job *job)
{
    const Record__Run *run = job->entry->vm->run;
    g_autoptr(GError) error = NULL;
    if (run && job->vm->disk &&
        !export_restore(job->engine->platform->exports_directory, run->export_name, job->vm->disk,
                        &error))
        g_warning("cannot restore the export of '%s': %s", job->entry->name, error->message);
    job_restore_sockets(job);
}

/* Landlock ties a QEMU to the folders that it started with, so it cannot reach the disk server
 * through one that was made again. */
static bool needs_new_qemu(const Vm *vm)
{
    Machine *machine = vm->run->machine;
    return machine_is_unmanaged(machine) || machine_is_unreachable(machine) ||
           (vm->disk_stalled && !machine_has_folder(machine));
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

/* As an idle suspend, so that calls under way go on. */
static bool replace_qemu(Job *job)
{
    Run *run = job->vm->run;
    if (g_get_monotonic_time() < run->replace_after_us)
        return false;
    run->replace_after_us = g_get_monotonic_time() + RETRY_DELAY_US;
    g_message("moving '%s' to a new QEMU, since its own has lost its files", job->entry->name);
    g_autoptr(GError) error = NULL;
    link_doze(job->vm->link, 0);
    bool replaced = job_suspend(job, SUSPEND_DOZING, &error) && job_wake(job, &error);
    if (!replaced)
        g_warning("cannot move '%s' to a new QEMU: %s", job->entry->name, error->message);
    if (!replaced && !job->vm->run)
        leave_hibernated(job, error->message);
    link_set_asleep(job->vm->link, job->vm->run == NULL);
    return replaced;
}

void job_repair(Job *job)
{
    if (!home_folder_check(job->engine->platform->home_folder, NULL))
        return;
    job_restore_files(job);
    /* One that is leased goes with the engine. */
    if (job->vm->run && !job->entry->vm->leased && needs_new_qemu(job->vm) && !replace_qemu(job))
        job->engine->has_failed_repair = true;
}
