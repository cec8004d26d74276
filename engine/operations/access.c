/* The ways into a VM. They take no turn while it is ready, so a snapshot holds up no command. */
#include "cow-store/base/scope.h"
#include "engine/job.h"

static Link *link_if_ready(Engine *engine, const char *id)
{
    LOCK_SCOPE(&engine->lock);
    Vm *vm = g_hash_table_lookup(engine->vms, id);
    return vm && vm->ready ? link_ref(vm->link) : NULL;
}

Link *engine_link(Engine *engine, const char *reference, Task *task, GError **error)
{
    g_autoptr(Entry) entry = catalog_resolve(engine->catalog, reference, KIND_VM, error);
    if (!entry)
        return NULL;
    Link *link = link_if_ready(engine, entry->id);
    if (link)
        return link;

    g_autoptr(Job) job = job_begin(engine, entry->id, task, error);
    if (!job)
        return NULL;
    if (job_require_running(job, error))
        return link_ref(job->vm->link);
    fail_context(error, "cannot reach '%s'", entry->name);
    return NULL;
}

Console *engine_console(Engine *engine, const char *reference, GError **error)
{
    g_autoptr(Entry) entry = catalog_resolve(engine->catalog, reference, KIND_VM, error);
    if (!entry)
        return NULL;
    LOCK_SCOPE(&engine->lock);
    Vm *vm = g_hash_table_lookup(engine->vms, entry->id);
    if (!vm)
        fail(error, TINE_ERROR_NOT_FOUND, "the VM '%s' has just been removed", entry->name);
    return vm ? console_ref(vm->console) : NULL;
}
