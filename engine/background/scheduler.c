/* Work that is due at once goes straight to a thread. The scheduler's own thread sleeps until the
 * earliest of the rest is due. */
#include "engine/background/scheduler.h"

#include "cow-store/base/scope.h"

typedef struct {
    Work work; /* it has a task only while it runs */
    WorkFunc function;
    int64_t due_us;
} Item;

struct Scheduler {
    Engine *engine;
    GThread *clock;
    GThreadPool *threads;

    pthread_mutex_t mutex;
    Condition changed;
    GHashTable *items; /* a set, by function and VM */
    bool is_stopped;
};

static guint item_hash(const void *item)
{
    return g_str_hash(((const Item *)item)->work.vm_id);
}

static gboolean item_equal(const void *first, const void *second)
{
    const Item *a = first, *b = second;
    return a->function == b->function && g_str_equal(a->work.vm_id, b->work.vm_id);
}

static void item_free(void *item)
{
    g_free((char *)((Item *)item)->work.vm_id);
    g_free(item);
}

/* With the mutex, for an item that is not running. */
static void run_or_wait(Scheduler *scheduler, Item *item)
{
    if (item->due_us > g_get_monotonic_time()) {
        condition_broadcast(&scheduler->changed);
        return;
    }
    item->due_us = TIME_NEVER;
    item->work.task = task_new(NULL, NULL);
    g_thread_pool_push(scheduler->threads, item, NULL);
}

static void run(void *pushed, void *data)
{
    Item *item = pushed;
    Scheduler *scheduler = data;
    int64_t delay_us = item->function(&item->work);

    LOCK_SCOPE(&scheduler->mutex);
    g_clear_pointer(&item->work.task, task_free);
    if (delay_us != TIME_NEVER)
        item->due_us = g_get_monotonic_time() + delay_us;
    if (item->due_us == TIME_NEVER || scheduler->is_stopped)
        g_hash_table_remove(scheduler->items, item);
    else
        run_or_wait(scheduler, item);
}

static void *keep_time(void *data)
{
    Scheduler *scheduler = data;
    LOCK_SCOPE(&scheduler->mutex);
    while (!scheduler->is_stopped) {
        int64_t next_us = TIME_NEVER;
        GHashTableIter iterator;
        g_hash_table_iter_init(&iterator, scheduler->items);
        for (Item *item; g_hash_table_iter_next(&iterator, (void **)&item, NULL);) {
            if (!item->work.task)
                run_or_wait(scheduler, item);
            if (!item->work.task)
                next_us = MIN(next_us, item->due_us);
        }
        condition_wait(&scheduler->changed, &scheduler->mutex, NULL, next_us);
    }
    return NULL;
}

Scheduler *scheduler_new(Engine *engine)
{
    Scheduler *scheduler = g_new(Scheduler, 1);
    *scheduler = (Scheduler){
        .engine = engine,
        .threads = g_thread_pool_new(run, scheduler, -1, false, NULL),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .items = g_hash_table_new_full(item_hash, item_equal, item_free, NULL),
    };
    scheduler->clock = g_thread_new("scheduler", keep_time, scheduler);
    return scheduler;
}

void scheduler_add(Scheduler *scheduler, WorkFunc function, const char *vm_id, void *data,
                   int64_t delay_us)
{
    Item wanted = {
        .work = {scheduler, scheduler->engine, vm_id ?: "", data, NULL},
        .function = function,
        .due_us = g_get_monotonic_time() + delay_us,
    };
    LOCK_SCOPE(&scheduler->mutex);
    Item *item = g_hash_table_lookup(scheduler->items, &wanted);
    if (item && item->work.task)
        item->due_us = MIN(item->due_us, wanted.due_us);
    if (item || scheduler->is_stopped)
        return;
    item = g_memdup2(&wanted, sizeof wanted);
    item->work.vm_id = g_strdup(wanted.work.vm_id);
    g_hash_table_add(scheduler->items, item);
    run_or_wait(scheduler, item);
}

static void cancel(void *item, void *unused, void *data)
{
    Task *task = ((Item *)item)->work.task;
    if (task)
        task_cancel(task);
}

void scheduler_stop(Scheduler *scheduler)
{
    LOCK_SCOPE(&scheduler->mutex);
    scheduler->is_stopped = true;
    g_hash_table_foreach(scheduler->items, cancel, NULL);
    condition_broadcast(&scheduler->changed);
}

void scheduler_wait(Scheduler *scheduler)
{
    g_thread_join(scheduler->clock);
    g_thread_pool_free(scheduler->threads, false, true);
}

void scheduler_free(Scheduler *scheduler)
{
    g_hash_table_unref(scheduler->items);
    g_free(scheduler);
}
