/* The ways into a VM. */
#include "engine/operations/lifecycle/lifecycle.h"
#include "engine/operations/lifecycle/steps.h"
#include "engine/vm/guest.h"

Link *engine_link_if_ready(Engine *engine, const char *reference)
{
    g_autoptr(Entry) entry = catalog_resolve(engine_catalog(engine), reference, KIND_VM, NULL);
    g_autoptr(Vm) vm = entry ? engine_find_vm(engine, entry->id) : NULL;
    return vm && vm_state(vm) == VM_RUNNING && !vm->has_old_agent ? link_ref(vm->link) : NULL;
}

bool job_upgrade_agent(Job *job, GError **error)
{
    Vm *vm = job->vm;
    if (!vm->process || !vm->has_old_agent)
        return true;
    g_autoptr(GError) cause = NULL;
    job_begin_wait(job, PHASE_AWAITING_AGENT);
    bool upgraded = guest_upgrade_agent(vm, job->task, &cause);
    job_end_wait(job);
    if (!task_check(job->task, error))
        return false;
    if (!upgraded)
        g_message("VM %s: %s", vm->id, cause->message);
    vm->has_old_agent = g_error_matches(cause, TINE_ERROR, TINE_ERROR_TIMEOUT);
    return true;
}

Link *engine_link(Engine *engine, const char *reference, bool wake, Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, JOB_MODIFY, task, error);
    if (!job)
        return NULL;
    if (job_upgrade_agent(job, error) &&
        (wake ? job_wake(job, error) : job_require_running(job, error)))
        return link_ref(job->vm->link);
    fail_context(error, "cannot reach '%s'", job->entry->name);
    return NULL;
}

int64_t engine_idle_us(Engine *engine, const char *id)
{
    g_autoptr(Vm) vm = engine_find_vm(engine, id);
    if (!vm)
        return 0;
    if (console_is_watched(vm->console) || trail_has_commands(vm->trail))
        link_note_use(vm->link);
    return link_idle_us(vm->link);
}

const char *engine_pause_reason(Engine *engine, const char *id)
{
    g_autoptr(Vm) vm = engine_find_vm(engine, id);
    return vm ? vm_pause_reason(vm) : NULL;
}

Console *engine_console(Engine *engine, const char *reference, GError **error)
{
    g_autoptr(Entry) entry = catalog_resolve(engine_catalog(engine), reference, KIND_VM, error);
    if (!entry)
        return NULL;
    g_autoptr(Vm) vm = engine_find_vm(engine, entry->id);
    if (!vm)
        fail(error, TINE_ERROR_NOT_FOUND, "the VM '%s' has just been removed", entry->name);
    return vm ? console_ref(vm->console) : NULL;
}
