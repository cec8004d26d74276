/* The context of one piece of blocking work. Whoever waits for the work can cancel it, and hears of
 * its progress. Any thread may call. A NULL task is never cancelled, and nobody watches it. */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "cow-store/base/error.h"

typedef struct Task Task;

/* Runs on the working thread. `total` is 0 where the length of the step is unknown. */
typedef void (*TaskProgressFunc)(const char *step, uint64_t done, uint64_t total, void *data);

/* `progress` may be NULL. */
Task *task_new(TaskProgressFunc progress, void *data);

/* A task that is cancelled with `parent`, and can also be cancelled alone. Free it first. */
Task *task_new_child(Task *parent, TaskProgressFunc progress, void *data);

void task_free(Task *task);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Task, task_free)

/* Says that whoever waited for the work has given up. */
void task_cancel(Task *task);

/* For work that has taken effect in part, and must be finished: task_cancel() no longer applies. */
void task_persist(Task *task);

/* Cancels even a task that persists. `reason` is a constant, and becomes the work's error. */
void task_interrupt(Task *task, const char *reason);

/* Fails with TINE_ERROR_CANCELLED once the task is cancelled. Work asks between its steps. */
bool task_check(Task *task, GError **error);

/* `step` reads like "Downloading packages". */
void task_report(Task *task, const char *step, uint64_t done, uint64_t total);

/* A condition variable whose waiters also wake when their task is cancelled. All zeros is a new
 * one, and it needs no cleanup. Hold its mutex for both calls. */
typedef struct {
    GQueue waiters;
} Condition;

/* A deadline or a delay that does not come. */
#define TIME_NEVER INT64_MAX

/* Waits for a broadcast, for cancellation, or until g_get_monotonic_time() reaches `deadline_us`.
 * It may return early, so call it in a loop that checks for all three. */
void condition_wait(Condition *condition, pthread_mutex_t *mutex, Task *task, int64_t deadline_us);
void condition_broadcast(Condition *condition);
