/* Each key that is in use has a queue. Whoever changes a queue calls queue_advance(), which finds
 * the waiter that is next, and wakes only that one: with the lock, or with the time at which it is
 * due. */
#include "engine/core/lock.h"

#include "cow-store/base/scope.h"

enum {
    SECOND_US = G_USEC_PER_SEC,
    /* For a job that begins while the table is being drained. */
    DRAIN_REPEAT_US = SECOND_US,
    DESTROY_GRACE_US = SECOND_US,
};

/* The compatibility table: how long the holder must have been in a phase before a job may run
 * inside it. A boot or a shutdown gets longer, since a snapshot would catch it half done. Among the
 * waiters that may begin, the highest priority goes first, and then the earliest. */
static const struct {
    int priority;
    int64_t nests_after_us[PHASE_COUNT];
} job_kinds[JOB_KIND_COUNT] = {
    /* clang-format off */
    /*                       WORKING     AWAITING_AGENT  AWAITING_POWER */
    [JOB_MODIFY]     = {0, { TIME_NEVER, TIME_NEVER,     TIME_NEVER     }},
    [JOB_HOST_ONLY]  = {0, { TIME_NEVER, 2 * SECOND_US,  30 * SECOND_US }},
    [JOB_EVENT]      = {0, { TIME_NEVER, TIME_NEVER,     TIME_NEVER     }},
    [JOB_DISK_RETRY] = {1, { TIME_NEVER, 0,              0              }},
    [JOB_DESTROY]    = {2, { TIME_NEVER, TIME_NEVER,     TIME_NEVER     }},
    /* clang-format on */
};

typedef struct {
    char *name;
    Lock *holder;
    Lock *nested;
    JobPhase phase;
    int64_t phase_began_us;
    bool awaits_event; /* since lock_yield() */
    GQueue waiters;    /* in order of arrival */
    unsigned waiter_counts[JOB_KIND_COUNT];
} Queue;

struct LockTable {
    pthread_mutex_t mutex;
    GHashTable *queues[LOCK_CLASS_COUNT]; /* name -> Queue */
    size_t lock_count;
    Condition emptied;
};

struct Lock {
    LockTable *table;
    LockClass class;
    Queue *queue;
    JobKind kind;
    Task *task;
    int64_t arrived_us;
    int64_t due_us; /* when it must advance its queue, if nobody else has */
    bool is_nested;
    Condition changed;
};

/* How many locks of each class this thread has, for the lock order. */
static _Thread_local unsigned own_counts[LOCK_CLASS_COUNT];

/* Queues. All of this runs with the table's mutex. */

static void queue_free(void *queue)
{
    g_free(((Queue *)queue)->name);
    g_free(queue);
}

static Queue *queue_find_or_add(LockTable *table, LockKey key)
{
    Queue *queue = g_hash_table_lookup(table->queues[key.class], key.name ?: "");
    if (queue)
        return queue;
    queue = g_new(Queue, 1);
    *queue = (Queue){.name = g_strdup(key.name ?: "")};
    g_hash_table_insert(table->queues[key.class], queue->name, queue);
    return queue;
}

/* Whether a job of that kind has anything to do, now or at a set time, as the queue stands. */
static bool queue_admits(const Queue *queue, JobKind kind)
{
    if (kind == JOB_DESTROY)
        return true;
    if (!queue->holder)
        return !queue->awaits_event || kind == JOB_EVENT;
    return !queue->nested && job_kinds[kind].nests_after_us[queue->phase] != TIME_NEVER;
}

static Lock *queue_find_next(const Queue *queue)
{
    Lock *next = NULL;
    for (const GList *each = queue->waiters.head; each; each = each->next) {
        Lock *lock = each->data;
        if (queue_admits(queue, lock->kind) &&
            (!next || job_kinds[lock->kind].priority > job_kinds[next->kind].priority))
            next = lock;
    }
    return next;
}

static void queue_grant(Queue *queue, Lock *lock)
{
    g_queue_remove(&queue->waiters, lock);
    queue->waiter_counts[lock->kind]--;
    queue->awaits_event = false;
    lock->is_nested = queue->holder != NULL;
    *(lock->is_nested ? &queue->nested : &queue->holder) = lock;
    condition_broadcast(&lock->changed);
}

static void interrupt(void *data, void *reason)
{
    const Lock *lock = data;
    if (lock && lock->task)
        task_interrupt(lock->task, reason);
}

static void queue_interrupt_holders(Queue *queue, const char *reason)
{
    interrupt(queue->holder, (void *)reason);
    interrupt(queue->nested, (void *)reason);
}

static void queue_advance(Queue *queue)
{
    Lock *next = queue_find_next(queue);
    if (!next)
        return;
    if (!queue->holder) {
        queue_grant(queue, next);
        return;
    }

    bool destroys = next->kind == JOB_DESTROY;
    int64_t due_us =
        destroys ? next->arrived_us + DESTROY_GRACE_US
                 : queue->phase_began_us + job_kinds[next->kind].nests_after_us[queue->phase];
    if (g_get_monotonic_time() < due_us) {
        next->due_us = due_us;
        condition_broadcast(&next->changed);
    } else if (!destroys) {
        queue_grant(queue, next);
    } else if (queue->holder->kind != JOB_DESTROY) {
        queue_interrupt_holders(queue, "cancelled by a forced stop or removal");
    }
}

/* Takes the lock out of its queue, wherever it is. */
static void queue_remove(Queue *queue, Lock *lock)
{
    if (queue->holder == lock) {
        g_assert(queue->phase == PHASE_WORKING);
        queue->holder = NULL;
    } else if (queue->nested == lock) {
        queue->nested = NULL;
        condition_broadcast(&queue->holder->changed);
    } else {
        g_queue_remove(&queue->waiters, lock);
        queue->waiter_counts[lock->kind]--;
    }
}

/* Locks */

Lock *lock_request(LockTable *table, LockKey key, JobKind kind, Task *task, GError **error)
{
    for (LockClass later = key.class + 1; later < LOCK_CLASS_COUNT; later++)
        g_assert(own_counts[later] == 0);

    LOCK_SCOPE(&table->mutex);
    Queue *queue = queue_find_or_add(table, key);
    if (task && queue->waiter_counts[kind] >= LOCK_WAITERS_MAX) {
        fail(error, TINE_ERROR_EXHAUSTED, "%d calls are waiting for it already; try again later",
             LOCK_WAITERS_MAX);
        return NULL;
    }
    Lock *lock = g_new(Lock, 1);
    *lock = (Lock){
        .table = table,
        .class = key.class,
        .queue = queue,
        .kind = kind,
        .task = task,
        .arrived_us = g_get_monotonic_time(),
    };
    own_counts[key.class]++;
    table->lock_count++;
    g_queue_push_tail(&queue->waiters, lock);
    queue->waiter_counts[kind]++;
    queue_advance(queue);
    return lock;
}

bool lock_wait(Lock *lock, int64_t deadline_us)
{
    Queue *queue = lock->queue;
    LOCK_SCOPE(&lock->table->mutex);
    while (task_check(lock->task, NULL)) {
        if (lock->due_us <= g_get_monotonic_time()) {
            lock->due_us = TIME_NEVER;
            queue_advance(queue);
        }
        if (queue->holder == lock || queue->nested == lock)
            return true;
        if (deadline_us <= g_get_monotonic_time())
            return false;
        condition_wait(&lock->changed, &lock->table->mutex, lock->task,
                       MIN(deadline_us, lock->due_us));
    }
    return false;
}

Lock *lock_take(LockTable *table, LockKey key, Task *task, GError **error)
{
    g_autoptr(Lock) lock = lock_request(table, key, JOB_MODIFY, task, error);
    while (lock && task_check(task, error))
        if (lock_wait(lock, TIME_NEVER))
            return g_steal_pointer(&lock);
    return NULL;
}

void lock_release(Lock *lock)
{
    LockTable *table = lock->table;
    Queue *queue = lock->queue;
    LOCK_SCOPE(&table->mutex);
    queue_remove(queue, lock);
    queue_advance(queue);
    if (!queue->holder && queue->waiters.length == 0)
        g_hash_table_remove(table->queues[lock->class], queue->name);
    own_counts[lock->class]--;
    if (--table->lock_count == 0)
        condition_broadcast(&table->emptied);
    g_free(lock);
}

void lock_set_phase(Lock *lock, JobPhase phase)
{
    Queue *queue = lock->queue;
    LOCK_SCOPE(&lock->table->mutex);
    g_assert(queue->holder == lock);
    queue->phase = phase;
    queue->phase_began_us = g_get_monotonic_time();
    queue_advance(queue);
    while (phase == PHASE_WORKING && queue->nested)
        condition_wait(&lock->changed, &lock->table->mutex, NULL, TIME_NEVER);
}

void lock_yield(Lock *lock)
{
    Queue *queue = lock->queue;
    LOCK_SCOPE(&lock->table->mutex);
    queue_remove(queue, lock);
    if (lock->is_nested)
        lock->kind = JOB_MODIFY;
    else
        queue->awaits_event = true;
    g_queue_push_head(&queue->waiters, lock);
    queue->waiter_counts[lock->kind]++;
    queue_advance(queue);
}

bool lock_is_nested(const Lock *lock)
{
    return lock->is_nested;
}

bool lock_has_waiters(const Lock *lock)
{
    LOCK_SCOPE(&lock->table->mutex);
    return lock->queue->waiters.length > 0;
}

/* The table */

LockTable *lock_table_new(void)
{
    LockTable *table = g_new(LockTable, 1);
    *table = (LockTable){.mutex = PTHREAD_MUTEX_INITIALIZER};
    for (LockClass class = 0; class < LOCK_CLASS_COUNT; class ++)
        table->queues[class] = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, queue_free);
    return table;
}

void lock_table_free(LockTable *table)
{
    for (LockClass class = 0; class < LOCK_CLASS_COUNT; class ++)
        g_hash_table_unref(table->queues[class]);
    g_free(table);
}

static void interrupt_all(void *name, void *queue, void *reason)
{
    queue_interrupt_holders(queue, reason);
    g_queue_foreach(&((Queue *)queue)->waiters, interrupt, reason);
}

void lock_table_drain(LockTable *table, unsigned grace_ms)
{
    int64_t deadline_us = g_get_monotonic_time() + (int64_t)grace_ms * 1000;
    LOCK_SCOPE(&table->mutex);
    while (table->lock_count > 0) {
        if (deadline_us <= g_get_monotonic_time()) {
            for (LockClass class = 0; class < LOCK_CLASS_COUNT; class ++)
                g_hash_table_foreach(table->queues[class], interrupt_all, "the engine was stopped");
            deadline_us = g_get_monotonic_time() + DRAIN_REPEAT_US;
        }
        condition_wait(&table->emptied, &table->mutex, NULL, deadline_us);
    }
}
