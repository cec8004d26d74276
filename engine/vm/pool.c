/* One thread fills and empties the shelves. Others only add a shelf, or take from one. */
#include "engine/vm/pool.h"

#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "engine/host/deadline.h"
#include "engine/qemu/signals.h"

enum {
    MAX_SHELVES = 3,
    IDLE_US = 120 * G_USEC_PER_SEC,
};

typedef struct {
    Record__Profile profile; /* without its boot, which a guest that is restored does not use */
    GQueue runs;
    int64_t wanted_us;
    bool failing; /* it is not refilled until it is wanted again */
} Shelf;

struct RunPool {
    Platform *platform;
    size_t size;
    GThread *keeper;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    GQueue shelves; /* the one that was wanted last comes first */
    bool closing;
};

static Shelf *shelf_new(const Record__Profile *profile)
{
    Shelf *shelf = g_new(Shelf, 1);
    *shelf = (Shelf){.profile = *profile};
    shelf->profile.machine_type = g_strdup(profile->machine_type);
    shelf->profile.cpu_model = g_strdup(profile->cpu_model);
    shelf->profile.boot = NULL;
    return shelf;
}

static void shelf_free(Shelf *shelf)
{
    g_queue_clear_full(&shelf->runs, (GDestroyNotify)run_discard);
    g_free(shelf->profile.machine_type);
    g_free(shelf->profile.cpu_model);
    g_free(shelf);
}

static bool shelf_suits(const Shelf *shelf, const Record__Profile *wanted)
{
    const Record__Profile *own = &shelf->profile;
    return own->version == wanted->version && own->memory_bytes == wanted->memory_bytes &&
           own->cpus == wanted->cpus && own->disk_bytes == wanted->disk_bytes &&
           own->accelerator == wanted->accelerator &&
           g_str_equal(own->machine_type, wanted->machine_type) &&
           g_str_equal(own->cpu_model, wanted->cpu_model);
}

/* The keeper's thread, which holds the lock except while it starts or ends a process. */

static Shelf *find_lacking(RunPool *pool)
{
    for (GList *each = pool->shelves.head; each; each = each->next) {
        Shelf *shelf = each->data;
        if (shelf->runs.length < pool->size && !shelf->failing)
            return shelf;
    }
    return NULL;
}

static void refill(RunPool *pool, Shelf *shelf)
{
    pthread_mutex_unlock(&pool->lock);
    lull_await(pool->platform->lull);
    /* Whoever next starts a process for a VM will meet the same error, and can report it. */
    g_autoptr(MemoryHold) hold =
        headroom_hold(pool->platform->headroom, 1, headroom_cost_of_restore(), NULL);
    Run *run = hold ? run_launch(pool->platform, &shelf->profile, NULL, NULL, NULL) : NULL;
    pthread_mutex_lock(&pool->lock);
    if (run)
        g_queue_push_tail(&shelf->runs, run);
    shelf->failing = !run;
}

static void drop_last_shelf(RunPool *pool)
{
    Shelf *shelf = g_queue_pop_tail(&pool->shelves);
    pthread_mutex_unlock(&pool->lock);
    shelf_free(shelf);
    pthread_mutex_lock(&pool->lock);
}

static void *keep(void *data)
{
    RunPool *pool = data;
    LOCK_SCOPE(&pool->lock);
    while (!pool->closing || pool->shelves.length > 0) {
        const Shelf *last = g_queue_peek_tail(&pool->shelves);
        int64_t left_us = last ? last->wanted_us + IDLE_US - g_get_monotonic_time() : 0;
        struct timespec deadline = deadline_after(MAX(left_us, 0) / 1000 + 1);
        Shelf *lacking = find_lacking(pool);
        if (!last)
            pthread_cond_wait(&pool->changed, &pool->lock);
        else if (pool->closing || left_us <= 0 || pool->shelves.length > MAX_SHELVES)
            drop_last_shelf(pool);
        else if (lacking)
            refill(pool, lacking);
        else
            deadline_wait(&deadline, &pool->changed, &pool->lock);
    }
    return NULL;
}

RunPool *run_pool_new(Platform *platform)
{
    RunPool *pool = g_new(RunPool, 1);
    *pool = (RunPool){
        .platform = platform,
        .size = platform->settings.pool_size,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    pool->keeper = g_thread_new("pool", keep, pool);
    return pool;
}

void run_pool_free(RunPool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_signal(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    g_thread_join(pool->keeper);
    g_free(pool);
}

/* With the lock. */
static Shelf *want_shelf(RunPool *pool, const Record__Profile *profile)
{
    GList *found = pool->shelves.head;
    while (found && !shelf_suits(found->data, profile))
        found = found->next;
    Shelf *shelf = found ? found->data : shelf_new(profile);
    if (found)
        g_queue_delete_link(&pool->shelves, found);
    g_queue_push_head(&pool->shelves, shelf);
    shelf->wanted_us = g_get_monotonic_time();
    shelf->failing = false;
    pthread_cond_signal(&pool->changed);
    return shelf;
}

void run_pool_expect(RunPool *pool, const Record__Profile *profile)
{
    LOCK_SCOPE(&pool->lock);
    want_shelf(pool, profile);
}

static Run *take_waiting(RunPool *pool, const Record__Profile *profile)
{
    LOCK_SCOPE(&pool->lock);
    return g_queue_pop_head(&want_shelf(pool, profile)->runs);
}

static bool is_usable(const Run *run)
{
    return machine_await_end(run->machine, 0) == MACHINE_RUNNING &&
           machine_check_not_frozen(run->machine, NULL) && machine_has_folder(run->machine) &&
           export_exists(run->platform->exports_directory, run->export_name);
}

Run *run_pool_take(RunPool *pool, const Record__Profile *profile, GError **error)
{
    /* An older QEMU may not load what the present one has saved. */
    unsigned generation = qemu_capabilities_refresh(pool->platform->capabilities);
    for (Run *run; (run = take_waiting(pool, profile)); run_discard(run)) {
        if (run->generation == generation && is_usable(run)) {
            pool->platform->meters.pool_hits++;
            return run;
        }
    }
    pool->platform->meters.pool_misses++;
    return run_launch(pool->platform, profile, NULL, NULL, error);
}

size_t run_pool_count(RunPool *pool)
{
    LOCK_SCOPE(&pool->lock);
    size_t count = 0;
    for (const GList *each = pool->shelves.head; each; each = each->next)
        count += ((const Shelf *)each->data)->runs.length;
    return count;
}
