/* A thread that waits on a Condition sleeps on a semaphore of its own, which is listed with both
 * the condition and the task. So cancelling needs only the task's mutex, and any caller may do it
 * whatever locks it holds. */
#include "cow-store/base/task.h"

#include <semaphore.h>
#include <stdatomic.h>

#include "cow-store/base/scope.h"

struct Task {
    Task *parent;
    atomic_bool cancelled;
    atomic_bool persists;
    _Atomic(const char *) interruption;
    TaskProgressFunc progress;
    void *data;

    /* A task with a parent uses those of its root. */
    pthread_mutex_t mutex;
    Condition waiting;
};

Task *task_new_child(Task *parent, TaskProgressFunc progress, void *data)
{
    Task *task = g_new(Task, 1);
    *task = (Task){
        .parent = parent,
        .progress = progress,
        .data = data,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    return task;
}

Task *task_new(TaskProgressFunc progress, void *data)
{
    return task_new_child(NULL, progress, data);
}

void task_free(Task *task)
{
    g_free(task);
}

static Task *root_of(Task *task)
{
    return task->parent ? root_of(task->parent) : task;
}

void task_cancel(Task *task)
{
    Task *root = root_of(task);
    LOCK_SCOPE(&root->mutex);
    task->cancelled = true;
    condition_broadcast(&root->waiting);
}

void task_persist(Task *task)
{
    if (task)
        task->persists = true;
}

void task_interrupt(Task *task, const char *reason)
{
    task->interruption = reason;
    task_cancel(task);
}

bool task_check(Task *task, GError **error)
{
    if (!task)
        return true;
    bool cancelled = task->cancelled;
    const char *reason = task->interruption;
    if (reason)
        return fail(error, TINE_ERROR_CANCELLED, "%s", reason);
    if (task->persists)
        return true;
    return cancelled ? fail(error, TINE_ERROR_CANCELLED, "cancelled")
                     : task_check(task->parent, error);
}

void task_report(Task *task, const char *step, uint64_t done, uint64_t total)
{
    if (task && task->progress)
        task->progress(step, done, total, task->data);
}

static void task_edit_waiters(Task *task, void (*edit)(GQueue *, GList *), GList *waiter)
{
    if (!task)
        return;
    Task *root = root_of(task);
    LOCK_SCOPE(&root->mutex);
    edit(&root->waiting.waiters, waiter);
}

void condition_wait(Condition *condition, pthread_mutex_t *mutex, Task *task, int64_t deadline_us)
{
    sem_t wake;
    sem_init(&wake, 0, 0);
    GList with_condition = {.data = &wake}, with_task = {.data = &wake};
    g_queue_push_tail_link(&condition->waiters, &with_condition);
    task_edit_waiters(task, g_queue_push_tail_link, &with_task);
    pthread_mutex_unlock(mutex);

    struct timespec deadline = {deadline_us / G_USEC_PER_SEC, deadline_us % G_USEC_PER_SEC * 1000};
    if (task_check(task, NULL))
        sem_clockwait(&wake, CLOCK_MONOTONIC, &deadline);

    pthread_mutex_lock(mutex);
    task_edit_waiters(task, g_queue_unlink, &with_task);
    g_queue_unlink(&condition->waiters, &with_condition);
    sem_destroy(&wake);
}

void condition_broadcast(Condition *condition)
{
    for (const GList *waiter = condition->waiters.head; waiter; waiter = waiter->next)
        sem_post(waiter->data);
}
