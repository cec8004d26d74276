/* One thread looks through the VMs, and hands each timer that is due to a thread of its own, to
 * wait for its VM's turn like any operation. So a VM that hangs delays only its own timers. While
 * no VM has a schedule, the thread sleeps. */
#include "engine/background/timers.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/scope.h"
#include "engine/host/deadline.h"
#include "engine/background/timer-kinds.h"

enum {
    /* How soon a change of a VM's state, or of the host's clock, is noticed. */
    MAX_SLEEP_MS = 1000,
    MAX_RETRY_DELAY_US = 60 * G_USEC_PER_SEC,
};

/* From when one of a VM's timers is due until any of them may fire again. */
typedef struct {
    const Timer *timer;
    char *vm_id;
    Task *task;
    int64_t ends_us; /* by the monotonic clock; TIMER_NEVER while it is under way */
} Firing;

struct Timers {
    Engine *engine;
    GThread *thread;
    GThreadPool *workers;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    GHashTable *firings; /* a VM's id -> Firing */
    bool woken;
    bool stopping;
};

static int64_t timer_period_us(const Timer *timer, const Record__Vm *vm)
{
    return vm->schedule ? (int64_t)timer->period_ms(vm->schedule) * 1000 : 0;
}

static int64_t timer_remaining_us(const Timer *timer, Engine *engine, Entry *vm)
{
    int64_t remaining_us =
        timer_period_us(timer, vm->vm) > 0 ? timer->remaining_us(engine, vm) : TIMER_NEVER;
    return MAX(remaining_us, 0);
}

/* Firing */

static void firing_free(Firing *firing)
{
    task_free(firing->task);
    g_free(firing->vm_id);
    g_free(firing);
}

/* Returns how long to leave the VM alone. */
static int64_t fire(Engine *engine, const Firing *firing)
{
    const Timer *timer = firing->timer;
    fault_point("timer.due");
    g_autoptr(GError) error = NULL;
    g_autoptr(Job) job = job_take(engine, firing->vm_id, firing->task, &error);
    if (!job || !job_settle(job, &error))
        return (int64_t)MAX_SLEEP_MS * 1000;
    if (timer_remaining_us(timer, engine, job->entry) > 0 || timer->fire(job, &error))
        return 0;
    g_warning("cannot %s '%s': %s", timer->verb, job->entry->name, error->message);
    return MIN(timer_period_us(timer, job->entry->vm), MAX_RETRY_DELAY_US);
}

static void work(void *item, void *data)
{
    Firing *firing = item;
    Timers *timers = data;
    int64_t delay_us = fire(timers->engine, firing);
    LOCK_SCOPE(&timers->lock);
    firing->ends_us = g_get_monotonic_time() + delay_us;
}

/* Watching. All of this runs with the lock held. */

static gboolean has_ended(void *vm_id, void *firing, void *data)
{
    return ((Firing *)firing)->ends_us <= g_get_monotonic_time();
}

/* Returns how soon to look again. */
static int64_t attend(Timers *timers, const Timer *timer, Entry *vm)
{
    if (timer_period_us(timer, vm->vm) == 0)
        return TIMER_NEVER;
    int64_t remaining_us = timer_remaining_us(timer, timers->engine, vm);
    if (remaining_us == 0 && !g_hash_table_contains(timers->firings, vm->id)) {
        Firing *firing = g_new(Firing, 1);
        *firing = (Firing){timer, g_strdup(vm->id), task_new(NULL, NULL), TIMER_NEVER};
        g_hash_table_insert(timers->firings, firing->vm_id, firing);
        g_thread_pool_push(timers->workers, firing, NULL);
    }
    return MIN(remaining_us ?: TIMER_NEVER, (int64_t)MAX_SLEEP_MS * 1000);
}

static int64_t attend_all(Timers *timers)
{
    g_hash_table_foreach_remove(timers->firings, has_ended, NULL);
    int64_t sleep_us = TIMER_NEVER;
    g_autoptr(GPtrArray) vms = catalog_list(timers->engine->catalog, KIND_VM);
    for (size_t i = 0; i < vms->len; i++) {
        for (const Timer *timer = timer_kinds; timer->verb; timer++) {
            int64_t next_us = attend(timers, timer, vms->pdata[i]);
            sleep_us = MIN(sleep_us, next_us);
        }
    }
    return sleep_us;
}

static void *watch(void *data)
{
    Timers *timers = data;
    LOCK_SCOPE(&timers->lock);
    while (!timers->stopping) {
        int64_t sleep_us = timers->woken ? attend_all(timers) : TIMER_NEVER;
        if (sleep_us == TIMER_NEVER) {
            pthread_cond_wait(&timers->changed, &timers->lock);
        } else {
            struct timespec deadline = deadline_after(sleep_us / 1000 + 1);
            deadline_wait(&deadline, &timers->changed, &timers->lock);
        }
    }
    return NULL;
}

Timers *timers_new(Engine *engine)
{
    Timers *timers = g_new(Timers, 1);
    *timers = (Timers){
        .engine = engine,
        .workers = g_thread_pool_new(work, timers, -1, false, NULL),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .firings =
            g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)firing_free),
    };
    timers->thread = g_thread_new("timers", watch, timers);
    return timers;
}

static void cancel(void *vm_id, void *firing, void *data)
{
    task_cancel(((Firing *)firing)->task);
}

void timers_free(Timers *timers)
{
    pthread_mutex_lock(&timers->lock);
    timers->stopping = true;
    g_hash_table_foreach(timers->firings, cancel, NULL);
    pthread_cond_signal(&timers->changed);
    pthread_mutex_unlock(&timers->lock);

    g_thread_join(timers->thread);
    g_thread_pool_free(timers->workers, true, true);
    g_hash_table_unref(timers->firings);
    g_free(timers);
}

void timers_wake(Timers *timers)
{
    LOCK_SCOPE(&timers->lock);
    timers->woken = true;
    pthread_cond_signal(&timers->changed);
}
