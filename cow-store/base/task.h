/* The thread between long blocking work and whoever waits for it: cancellation goes one way and
 * progress the other. Any thread may call. A NULL task is never cancelled, and nobody watches it.
 */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

typedef struct Task Task;

/* Runs on the working thread. `total` is 0 where the length of the step is unknown. */
typedef void (*TaskProgressFunc)(const char *step, uint64_t done, uint64_t total, void *data);

/* `progress` may be NULL. */
Task *task_new(TaskProgressFunc progress, void *data);
void task_free(Task *task);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Task, task_free)

/* Whoever waited for the work has given up. */
void task_cancel(Task *task);

/* For work that has taken effect in part: from now on task_cancel() counts for nothing. */
void task_persist(Task *task);

/* Cancels even a task that persists. `reason` is a constant, and becomes the work's error. */
void task_interrupt(Task *task, const char *reason);

/* Fails with TINE_ERROR_CANCELLED once the task is cancelled. Work asks between its steps. */
bool task_check(Task *task, GError **error);

/* `step` reads like "Downloading packages". */
void task_report(Task *task, const char *step, uint64_t done, uint64_t total);
