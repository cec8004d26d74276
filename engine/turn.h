/* Turns: locks by name, for work that lasts. Waiters are served in order, and can give up. Any
 * thread may call. */
#pragma once

#include "cow-store/base/task.h"

typedef struct Turns Turns;
typedef struct Turn Turn;

Turns *turns_new(void);
void turns_free(Turns *turns);

/* Blocks until nobody else has a turn at `key`, or `task` is cancelled. */
Turn *turn_take(Turns *turns, const char *key, Task *task, GError **error);
void turn_end(Turn *turn);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Turn, turn_end)

/* Cancels the task of whoever has the turn at `key`. */
void turns_interrupt(Turns *turns, const char *key);

/* Changes which task that is. */
void turn_set_task(Turn *turn, Task *task);

/* Blocks until every turn has ended. After `grace_ms` it cancels their tasks. */
void turns_drain(Turns *turns, unsigned grace_ms);
