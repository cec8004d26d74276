#include "cow-store/base/fault.h"
#include "engine/core/job.h"

bool job_remove_vm(Job *job, const char *detail, GError **error)
{
    if (!catalog_remove(job->engine->catalog, job->entry->id, error))
        return false;
    fault_point("remove.committed");
    janitor_note_garbage(job->engine->janitor);
    g_autoptr(Trail) trail = trail_ref(job->vm->trail);
    engine_discard_vm(job->engine, g_steal_pointer(&job->vm));
    trail_note_lifecycle(trail, "removed", detail);
    return true;
}

static bool remove_vm(Job *job, bool force, GError **error)
{
    if (job->vm->run && !force)
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "it is running; suspend or stop it first, or use --force");
    if (entry_is_dozing(job->entry) && !force)
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "it is only dozing; suspend or stop it first, or use --force");
    return job_remove_vm(job, NULL, error);
}

Entry *engine_remove(Engine *engine, const char *reference, bool force, Task *task, GError **error)
{
    g_autoptr(Entry) entry = catalog_resolve(engine->catalog, reference, KIND_ANY, error);
    if (!entry)
        return NULL;
    if (entry_kind(entry) != KIND_VM) {
        if (!catalog_remove(engine->catalog, entry->id, error)) {
            fail_context(error, "cannot remove '%s'", entry->name);
            return NULL;
        }
        janitor_note_garbage(engine->janitor);
        return g_steal_pointer(&entry);
    }

    g_autoptr(Job) job = (force ? job_seize : job_borrow)(engine, entry->id, task, error);
    return job ? job_conclude(job, remove_vm(job, force, error), "remove", error) : NULL;
}
