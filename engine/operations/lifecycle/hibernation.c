/* Suspending all of a home's VMs as the host goes down, and resuming them afterwards. A VM's mark
 * is committed with its suspend and goes with its resume, so however often either half is cut
 * short, exactly the VMs that ran come back. Several are dealt with at once, so that one which
 * hangs holds up only itself. */
#include "cow-store/base/scope.h"
#include "engine/host/workers.h"
#include "engine/operations/lifecycle/lifecycle.h"
#include "engine/operations/lifecycle/steps.h"

enum {
    /* Each may need as much memory again as its VM has, and all of a core. */
    VMS_PER_CORE = 2
};

typedef struct {
    Engine *engine;
    GPtrArray *vms;
    SuspendMode mode;
    Task *task;
    pthread_mutex_t mutex;
    GError *error; /* the first */
} AllVms;

static void for_each_vm(AllVms *all, WorkerFunc work)
{
    g_autoptr(GPtrArray) vms = all->vms = engine_list_vms(all->engine);
    size_t thread_count = (size_t)VMS_PER_CORE * g_get_num_processors();
    workers_finish(workers_start(vms->len, thread_count, work, all), NULL);
}

void engine_refuse_starts(Engine *engine)
{
    engine_count_start_refusals(engine, 1);
}

void engine_allow_starts(Engine *engine)
{
    engine_count_start_refusals(engine, -1);
}

static bool suspend_if_running(const AllVms *all, const char *id, Task *task, GError **error)
{
    /* One that is being made has no entry until its job lock is released. */
    if (!engine_has_entry(all->engine, id)) {
        g_autoptr(Lock) lock =
            lock_take(engine_locks(all->engine), (LockKey){LOCK_VM, id}, task, error);
        if (!lock)
            return false;
    }
    g_autoptr(Job) job = job_begin(all->engine, id, JOB_MODIFY, task, error);
    if (!job)
        return !engine_has_entry(all->engine, id); /* it was removed, or never came to be */
    const Record__Vm *record = job->entry->vm;
    if (record->leased) /* it goes with the engine */
        return true;
    return !(job->vm->process || record->hibernated) || job_suspend(job, all->mode, error) ||
           fail_context(error, "cannot suspend '%s'", job->entry->name);
}

static bool suspend_one(size_t index, void *data, GError **unused)
{
    AllVms *all = data;
    const Vm *vm = all->vms->pdata[index];
    g_autoptr(GError) error = NULL;
    /* A forced stop or removal cancels this VM's task alone. It may yet leave the VM running. */
    for (bool was_interrupted = true; was_interrupted;) {
        g_clear_error(&error);
        g_autoptr(Task) task = task_new_child(all->task, NULL, NULL);
        if (suspend_if_running(all, vm->id, task, &error))
            return true;
        was_interrupted = !task_check(task, NULL) && task_check(all->task, NULL);
    }
    g_warning("%s", error->message);
    LOCK_SCOPE(&all->mutex);
    if (!all->error)
        all->error = g_steal_pointer(&error);
    return true; /* the others are still tried */
}

bool engine_suspend_all(Engine *engine, bool hibernate, Task *task, GError **error)
{
    SuspendMode mode = hibernate ? SUSPEND_HIBERNATING : SUSPEND_PLAIN;
    AllVms all = {.engine = engine, .mode = mode, .task = task, .mutex = PTHREAD_MUTEX_INITIALIZER};
    for_each_vm(&all, suspend_one);
    if (all.error)
        g_propagate_error(error, all.error);
    return !all.error;
}

static bool resume_one(size_t index, void *data, GError **unused)
{
    const AllVms *all = data;
    Vm *vm = all->vms->pdata[index];
    g_autoptr(Entry) entry = catalog_get(engine_catalog(all->engine), vm->id);
    if (!entry || !entry->vm->hibernated)
        return true;
    g_autoptr(GError) error = NULL;
    g_autoptr(Task) task = task_new_child(all->task, NULL, NULL);
    g_autoptr(Job) job = job_begin(all->engine, vm->id, JOB_MODIFY, task, &error);
    if (!job && engine_has_entry(all->engine, vm->id))
        g_warning("%s", error->message);
    task_persist(task);
    if (job && job->entry->vm->hibernated && !job_wake(job, &error))
        g_warning("cannot bring '%s' back: %s", job->entry->name, error->message);
    return true;
}

void engine_resume_hibernated(Engine *engine, Task *task)
{
    for_each_vm(&(AllVms){.engine = engine, .task = task}, resume_one);
}
