/* Turns: locks by name, for work that lasts. Waiters are served in order, and can give up. Any
 * thread may call. */
#pragma once

#include "cow-store/base/task.h"

enum {
    /* For one key, and of each kind, so that a flood of one kind shuts out no other. */
    TURN_WAITERS_MAX = 1024
};

typedef enum {
    TURN_IN_ORDER,
    /* Also goes ahead, one at a time, while whoever has the turn lends it. */
    TURN_BORROWING,
    /* Goes ahead of those, and borrows without the delay, to retry a disk that the lender's guest
     * waits for. No borrower may end the VM's process. */
    TURN_ASSISTING,
    /* Comes next, and interrupts whoever keeps it waiting for a second. */
    TURN_SEIZING,
} TurnKind;

typedef struct Turns Turns;
typedef struct Turn Turn;

Turns *turns_new(void);
void turns_free(Turns *turns);

/* Blocks until nobody else has a turn at `key`, or `task` is cancelled. */
Turn *turn_take(Turns *turns, const char *key, Task *task, GError **error);
void turn_end(Turn *turn);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Turn, turn_end)

/* The same in two halves, for a waiter that has things to look at meanwhile. The first does not
 * block, and refuses only a waiter with a task. The second waits briefly, and says whether the turn
 * has come. Either way, end it. */
Turn *turn_join(Turns *turns, const char *key, TurnKind kind, Task *task, GError **error);
bool turn_poll(Turn *turn);

/* From `delay_ms` on, others may borrow the turn, until it is reclaimed. That blocks until the last
 * of them has ended. Both accept NULL. */
void turn_lend(Turn *turn, unsigned delay_ms);
void turn_reclaim(Turn *turn);
bool turn_is_borrowed(const Turn *turn);

/* Changes the task that an interruption cancels. */
void turn_set_task(Turn *turn, Task *task);

/* Blocks until every turn has ended. After `grace_ms` it interrupts their tasks. */
void turns_drain(Turns *turns, unsigned grace_ms);
