#include "cow-store/base/task.h"

#include <stdatomic.h>

struct Task {
    atomic_bool cancelled;
    atomic_bool persists;
    _Atomic(const char *) interruption;
    TaskProgressFunc progress;
    void *data;
};

Task *task_new(TaskProgressFunc progress, void *data)
{
    Task *task = g_new0(Task, 1);
    task->progress = progress;
    task->data = data;
    return task;
}

void task_free(Task *task)
{
    g_free(task);
}

void task_cancel(Task *task)
{
    task->cancelled = true;
}

void task_persist(Task *task)
{
    if (task)
        task->persists = true;
}

void task_interrupt(Task *task, const char *reason)
{
    task->interruption = reason;
}

bool task_check(Task *task, GError **error)
{
    if (!task)
        return true;
    const char *reason = task->interruption;
    if (reason)
        return fail(error, TINE_ERROR_CANCELLED, "%s", reason);
    return !task->cancelled || task->persists || fail(error, TINE_ERROR_CANCELLED, "cancelled");
}

void task_report(Task *task, const char *step, uint64_t done, uint64_t total)
{
    if (task && task->progress)
        task->progress(step, done, total, task->data);
}
