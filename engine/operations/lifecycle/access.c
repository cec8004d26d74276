/* The ways into a VM. They take no turn while it is ready, so a snapshot holds up no command. */
#include "cow-store/base/scope.h"
#include "engine/operations/lifecycle/power.h"

Link *engine_link_if_ready(Engine *engine, const char *reference)
{
    g_autoptr(Entry) entry = catalog_resolve(engine->catalog, reference, KIND_VM, NULL);
    LOCK_SCOPE(&engine->lock);
    Vm *vm = entry ? g_hash_table_lookup(engine->vms, entry->id) : NULL;
    return vm && vm->ready && !vm->has_old_agent ? link_ref(vm->link) : NULL;
}

Link *engine_link(Engine *engine, const char *reference, bool wake, Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, task, error);
    if (!job)
        return NULL;
    if (job_upgrade_agent(job, error) &&
        (wake ? job_wake(job, error) : job_require_running(job, error)))
        return link_ref(job->vm->link);
    fail_context(error, "cannot reach '%s'", job->entry->name);
    return NULL;
}

/* A link's lock comes before the engine's, since its bell takes that. */
int64_t engine_idle_us(Engine *engine, const char *id)
{
    pthread_mutex_lock(&engine->lock);
    Vm *vm = g_hash_table_lookup(engine->vms, id);
    g_autoptr(Link) link = vm ? link_ref(vm->link) : NULL;
    g_autoptr(Trail) trail = vm ? trail_ref(vm->trail) : NULL;
    bool is_watched = vm && console_is_watched(vm->console);
    pthread_mutex_unlock(&engine->lock);
    if (!vm)
        return 0;
    if (is_watched || trail_has_commands(trail))
        link_note_use(link);
    return link_idle_us(link);
}

const char *engine_pause_reason(Engine *engine, const char *id)
{
    LOCK_SCOPE(&engine->lock);
    Vm *vm = g_hash_table_lookup(engine->vms, id);
    return vm ? vm_pause_reason(vm) : NULL;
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
