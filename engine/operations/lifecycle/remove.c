#include "cow-store/base/fault.h"
#include "engine/core/job.h"
#include "engine/operations/lifecycle/lifecycle.h"
#include "engine/operations/lifecycle/steps.h"

bool job_remove_vm(Job *job, const char *detail, GError **error)
{
    if (!catalog_remove(engine_catalog(job->engine), job->entry->id, error))
        return false;
    fault_point("remove.committed");
    engine_note_entry_removed(job->engine);
    g_autoptr(Vm) vm = g_steal_pointer(&job->vm);
    engine_discard_vm(job->engine, vm);
    trail_note_lifecycle(vm->trail, "removed", detail);
    return true;
}

static bool remove_vm(Job *job, bool force, GError **error)
{
    if (job->vm->process && !force)
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "it is running; suspend or stop it first, or use --force");
    if (vm_state(job->vm) == VM_DOZING && !force)
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "it is only dozing; suspend or stop it first, or use --force");
    return job_remove_vm(job, NULL, error);
}

Entry *engine_remove(Engine *engine, const char *reference, bool force, Task *task, GError **error)
{
    g_autoptr(Entry) entry = catalog_resolve(engine_catalog(engine), reference, KIND_ANY, error);
    if (!entry)
        return NULL;
    if (entry_kind(entry) != KIND_VM) {
        if (!catalog_remove(engine_catalog(engine), entry->id, error)) {
            fail_context(error, "cannot remove '%s'", entry->name);
            return NULL;
        }
        engine_note_entry_removed(engine);
        return g_steal_pointer(&entry);
    }

    g_autoptr(Job) job =
        job_begin(engine, entry->id, force ? JOB_DESTROY : JOB_HOST_ONLY, task, error);
    return job ? job_result(job, remove_vm(job, force, error), "remove", error) : NULL;
}
