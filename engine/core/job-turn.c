/* How a job gets its VM's turn, and lets others by. Whoever has the turn may be waiting for a guest
 * that hangs, or for a QEMU that does not answer, and neither may keep a snapshot or a removal
 * waiting for long. */
#include "engine/core/job.h"

#include "cow-store/base/scope.h"
#include "engine/qemu/signals.h"

enum {
    DISK_RETRY_DELAY_US = G_USEC_PER_SEC
};

/* After a long wait. Killing the process ends every wait for it, and cannot be taken back. */
static bool unblock(Engine *engine, const char *id, TurnKind kind, Task *task, GError **error)
{
    LOCK_SCOPE(&engine->lock);
    Vm *vm = g_hash_table_lookup(engine->vms, id);
    if (vm && kind == TURN_SEIZING) {
        task_persist(task);
        vm_cut_power(vm);
    }
    return !vm || !task || kind == TURN_SEIZING || vm_check_not_frozen(vm, error);
}

static Turn *await_turn(Engine *engine, const char *id, TurnKind kind, Task *task, GError **error)
{
    g_autoptr(Turn) turn = turn_join(engine->turns, id, kind, task, error);
    int64_t since_us = g_get_monotonic_time();
    while (turn && task_check(task, error)) {
        if (turn_poll(turn))
            return g_steal_pointer(&turn);
        if (g_get_monotonic_time() - since_us < FROZEN_PATIENCE_MS * INT64_C(1000))
            continue;
        if (!unblock(engine, id, kind, task, error))
            break;
        since_us = g_get_monotonic_time();
    }
    return NULL;
}

static Job *job_take_as(Engine *engine, const char *reference, TurnKind kind, Task *task,
                        GError **error)
{
    g_autoptr(Entry) found = catalog_resolve(engine->catalog, reference, KIND_VM, error);
    if (!found)
        return NULL;
    g_autoptr(Turn) turn = await_turn(engine, found->id, kind, task, error);
    if (!turn) {
        fail_context(error, "cannot get a turn at '%s'", found->name);
        return NULL;
    }
    Entry *entry = catalog_get(engine->catalog, found->id);
    if (!entry) {
        fail(error, TINE_ERROR_NOT_FOUND, "the VM '%s' has just been removed", found->name);
        return NULL;
    }
    Job *job = g_new(Job, 1);
    *job = (Job){
        .engine = engine,
        .task = task,
        .turn = g_steal_pointer(&turn),
        .vm = engine_get_vm(engine, entry->id),
        .entry = entry,
    };
    return job;
}

Job *job_take(Engine *engine, const char *reference, Task *task, GError **error)
{
    return job_take_as(engine, reference, TURN_IN_ORDER, task, error);
}

Job *job_seize(Engine *engine, const char *reference, Task *task, GError **error)
{
    return job_take_as(engine, reference, TURN_SEIZING, task, error);
}

Job *job_borrow(Engine *engine, const char *reference, Task *task, GError **error)
{
    g_autoptr(Job) job = job_take_as(engine, reference, TURN_BORROWING, task, error);
    if (!job)
        return NULL;
    job->is_use = task != NULL;
    if (!turn_is_borrowed(job->turn))
        return job_settle(job, error) ? g_steal_pointer(&job) : NULL;
    if (machine_await_end(job->vm->run->machine, 0) == MACHINE_RUNNING)
        return g_steal_pointer(&job);
    /* The lender's wait is over, and it will record that. */
    g_autofree char *id = g_strdup(job->entry->id);
    g_clear_pointer(&job, job_end);
    return job_begin(engine, id, task, error);
}

static bool is_stalled(Engine *engine, const char *id)
{
    LOCK_SCOPE(&engine->lock);
    const Vm *vm = g_hash_table_lookup(engine->vms, id);
    return vm && vm->disk_stalled;
}

Job *job_begin_chore(Engine *engine, const char *id, GError **error)
{
    if (!is_stalled(engine, id))
        return job_begin(engine, id, NULL, error);
    g_usleep(DISK_RETRY_DELAY_US);
    g_autoptr(Job) job = job_take_as(engine, id, TURN_ASSISTING, NULL, error);
    if (!job || !turn_is_borrowed(job->turn))
        return job && job_settle(job, error) ? g_steal_pointer(&job) : NULL;
    /* A start gives up over a stall, and must find it still there. */
    if (job->vm->disk_stalled && !job->vm->starting &&
        machine_await_end(job->vm->run->machine, 0) == MACHINE_RUNNING)
        return g_steal_pointer(&job);
    g_clear_pointer(&job, job_end);
    return job_begin(engine, id, NULL, error);
}

void job_reclaim(Job *job)
{
    turn_reclaim(job->turn);
    Entry *entry = catalog_get(job->engine->catalog, job->entry->id);
    entry_unref(job->entry);
    job->entry = entry;
}

void job_end(Job *job)
{
    if (job->vm && job->is_use)
        link_note_use(job->vm->link);
    if (job->vm && !turn_is_borrowed(job->turn)) {
        vm_update_ready(job->vm);
        link_set_asleep(job->vm->link, job->entry->vm->state == RECORD__STATE__STATE_SUSPENDED);
    }
    turn_end(job->turn);
    entry_unref(job->entry);
    g_free(job);
}

bool engine_await_name(Engine *engine, Kind kind, const char *name, Turn **turn, Task *task,
                       GError **error)
{
    if (!text_or_null(name))
        return true;
    g_autofree char *key = g_strdup_printf("name of %s/%s", kind_describe(kind), name);
    *turn = turn_take(engine->turns, key, task, error);
    return *turn != NULL;
}
