/* All of a home's VMs, going down with the host and coming back. A VM's mark is committed with its
 * suspend and goes with its resume, so however often either half is cut short, exactly the VMs that
 * ran come back. Several are dealt with at once, so that one which hangs holds up only itself. */
#include "engine/operations/lifecycle/suspend-all.h"

#include "cow-store/base/scope.h"
#include "engine/operations/lifecycle/power.h"

enum {
    /* Each may need as much memory again as its VM has, and all of a core. */
    VMS_PER_CORE = 2
};

typedef struct {
    Engine *engine;
    SuspendMode mode;
    Task *task;
    pthread_mutex_t lock;
    GError *error; /* the first */
} Curfew;

static GThreadPool *workers_new(GFunc work, void *data)
{
    return g_thread_pool_new(work, data, VMS_PER_CORE * (int)g_get_num_processors(), false, NULL);
}

static bool suspend_if_running(const Curfew *curfew, const char *id, GError **error)
{
    /* One that is being made has no entry until its turn ends. */
    if (!engine_has_entry(curfew->engine, id)) {
        g_autoptr(Turn) turn = turn_take(curfew->engine->turns, id, curfew->task, error);
        if (!turn)
            return false;
    }
    g_autoptr(GError) cause = NULL;
    g_autoptr(Job) job = job_begin(curfew->engine, id, curfew->task, &cause);
    if (!job && !engine_has_entry(curfew->engine, id))
        return true; /* it was removed, or never came to be */
    if (!job) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    /* All share the task, so the forced removal of one VM must not interrupt it. */
    turn_set_task(job->turn, NULL);
    if (job->entry->vm->leased)
        return true; /* it goes with the engine */
    return !(job->vm->run || job->entry->vm->hibernated) || job_suspend(job, curfew->mode, error) ||
           fail_context(error, "cannot suspend '%s'", job->entry->name);
}

static void suspend_one(void *vm_id, void *data)
{
    g_autofree char *id = vm_id;
    Curfew *curfew = data;
    g_autoptr(GError) error = NULL;
    if (suspend_if_running(curfew, id, &error))
        return;
    g_warning("%s", error->message);
    LOCK_SCOPE(&curfew->lock);
    if (!curfew->error)
        curfew->error = g_steal_pointer(&error);
}

static void push_id(void *id, void *vm, void *workers)
{
    g_thread_pool_push(workers, g_strdup(id), NULL);
}

bool engine_suspend_all(Engine *engine, bool hibernate, Task *task, GError **error)
{
    SuspendMode mode = hibernate ? SUSPEND_HIBERNATING : SUSPEND_PLAIN;
    Curfew curfew = {engine, mode, task, PTHREAD_MUTEX_INITIALIZER, NULL};
    GThreadPool *workers = workers_new(suspend_one, &curfew);
    pthread_mutex_lock(&engine->lock);
    g_hash_table_foreach(engine->vms, push_id, workers);
    pthread_mutex_unlock(&engine->lock);
    g_thread_pool_free(workers, false, true);
    if (!curfew.error)
        return true;
    g_propagate_error(error, curfew.error);
    return false;
}

static void revive_one(void *vm_id, void *engine)
{
    g_autofree char *id = vm_id;
    g_autoptr(GError) error = NULL;
    g_autoptr(Task) task = task_new(NULL, NULL);
    g_autoptr(Job) job = job_begin(engine, id, task, &error);
    if (!job && engine_has_entry(engine, id))
        g_warning("%s", error->message);
    if (job && job->entry->vm->hibernated && !job_wake(job, &error))
        g_warning("cannot bring '%s' back: %s", job->entry->name, error->message);
}

Revival *revival_start(Engine *engine)
{
    Revival *revival = workers_new(revive_one, engine);
    g_autoptr(GPtrArray) vms = catalog_list(engine->catalog, KIND_VM);
    for (size_t i = 0; i < vms->len; i++) {
        Entry *entry = vms->pdata[i];
        if (entry->vm->hibernated)
            g_thread_pool_push(revival, g_strdup(entry->id), NULL);
    }
    return revival;
}

void revival_free(Revival *revival)
{
    g_thread_pool_free(revival, false, true);
}
