/* A round looks through the catalog, which is cheap, and collects only when there may be garbage.
 * A collection goes through every tree, so it is kept out of the way: it stops for each operation
 * that somebody waits for, and is followed by a rest that is many times its own length. */
#include "engine/background/background.h"
#include "engine/operations/storage/collect.h"

/* A longer delay is as good as never, and would overflow. */
#define MAX_DELAY_MS (36500 * G_TIME_SPAN_DAY / 1000)

enum {
    MIN_ROUND_US = 100 * 1000,
    MAX_ROUND_US = 5 * G_USEC_PER_SEC,
    REST_PER_WORK = 20,
    /* On an engine that is never idle, it still gets this share of the time. */
    WAIT_PER_WORK = 8,
    /* Operations that fail or replace an image leave garbage without saying so. */
    DELAYS_PER_UNREPORTED = 20,
};

struct Collector {
    Engine *engine;
    int64_t delay_us;                 /* or TIME_NEVER */
    _Atomic int64_t garbage_since_us; /* or TIME_NEVER */

    /* The rest is for the round under way. Times are by the monotonic clock. */
    GHashTable *surplus_since_us; /* a snapshot's id -> int64_t */
    int64_t collected_us;
    uint64_t collected_store_bytes;
    int64_t rest_until_us;
    int64_t work_until_us;
    int64_t waited_us;
    bool has_failed_to_prune;
    const Lock *store_lock; /* during a collection */
};

void collector_note_garbage(Collector *collector)
{
    int64_t none = TIME_NEVER;
    atomic_compare_exchange_strong(&collector->garbage_since_us, &none, g_get_monotonic_time());
}

static bool has_waited(const Collector *collector, int64_t since_us, int delays)
{
    return since_us != TIME_NEVER &&
           (g_get_monotonic_time() - since_us) / delays >= collector->delay_us;
}

/* Snapshots */

/* Returns the ids of those that have been surplus for the delay. */
static GHashTable *age_surplus(Collector *collector)
{
    g_autoptr(GHashTable) before = collector->surplus_since_us;
    collector->surplus_since_us = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    GHashTable *due = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) entries = catalog_list(engine_catalog(collector->engine), KIND_ANY);
    g_autoptr(GPtrArray) surplus = retention_find_surplus(entries, SURPLUS_ANY, g_get_real_time());
    for (size_t i = 0; i < surplus->len; i++) {
        const char *id = ((Entry *)surplus->pdata[i])->id;
        const int64_t *known_us = g_hash_table_lookup(before, id);
        int64_t since_us = known_us ? *known_us : g_get_monotonic_time();
        g_hash_table_insert(collector->surplus_since_us, g_strdup(id),
                            g_memdup2(&since_us, sizeof since_us));
        if (has_waited(collector, since_us, 1))
            g_hash_table_add(due, g_strdup(id));
    }
    return due;
}

static bool prune(Collector *collector, Task *task, GError **error)
{
    g_autoptr(GHashTable) due = age_surplus(collector);
    if (g_hash_table_size(collector->surplus_since_us) == 0)
        return true;
    foreground_await_idle(engine_platform(collector->engine)->foreground, task);
    g_auto(GStrv) expired = prune_snapshots(collector->engine, SURPLUS_EXPIRED, NULL, error);
    g_auto(GStrv) unneeded =
        expired ? prune_snapshots(collector->engine, SURPLUS_ANY, due, error) : NULL;
    if (unneeded && *unneeded) /* they have had their delay */
        collector->garbage_since_us = g_get_monotonic_time() - collector->delay_us;
    return unneeded != NULL;
}

/* Pages */

/* Runs between the steps of a collection. A client that waits for the store does not want it slow.
 */
static void yield_to_foreground(const char *step, uint64_t done, uint64_t total, void *data)
{
    Collector *collector = data;
    int64_t began_us = g_get_monotonic_time();
    if (began_us < collector->work_until_us || lock_has_waiters(collector->store_lock))
        return;
    foreground_await_idle(engine_platform(collector->engine)->foreground, NULL);
    int64_t ended_us = g_get_monotonic_time();
    collector->waited_us += ended_us - began_us;
    collector->work_until_us = ended_us + (ended_us - began_us) / WAIT_PER_WORK;
}

static uint64_t store_bytes(const Collector *collector)
{
    uint64_t bytes = 0;
    store_bytes_in_use(engine_store(collector->engine), &bytes, NULL);
    return bytes;
}

static bool collection_is_due(Collector *collector)
{
    if (g_get_monotonic_time() < collector->rest_until_us)
        return false;
    return has_waited(collector, collector->garbage_since_us, 1) ||
           (has_waited(collector, collector->collected_us, DELAYS_PER_UNREPORTED) &&
            store_bytes(collector) != collector->collected_store_bytes);
}

static bool collect(Collector *collector, Task *round_task, GError **error)
{
    g_autoptr(Task) task = task_new_child(round_task, yield_to_foreground, collector);
    g_autoptr(Lock) lock = engine_lock_store(collector->engine, task, error);
    if (!lock)
        return false;
    collector->store_lock = lock;
    collector->garbage_since_us = TIME_NEVER;
    collector->waited_us = 0;
    int64_t began_us = g_get_monotonic_time();
    Collection collection = {0};
    bool collected = collect_garbage(collector->engine, SWEEP_GENTLE, &collection, task, error);

    collector->collected_us = g_get_monotonic_time();
    collector->collected_store_bytes = store_bytes(collector);
    int64_t worked_us = collector->collected_us - began_us - collector->waited_us;
    collector->rest_until_us = collector->collected_us + worked_us * REST_PER_WORK;
    return collected;
}

/* Rounds */

static int64_t round_period_us(const Collector *collector)
{
    return CLAMP(collector->delay_us / 4, MIN_ROUND_US, MAX_ROUND_US);
}

static int64_t run_round(const Work *work)
{
    Collector *collector = work->data;
    g_autoptr(GError) error = NULL;
    if (!prune(collector, work->task, &error) && !collector->has_failed_to_prune)
        g_warning("cannot remove the snapshots that nothing needs: %s", error->message);
    collector->has_failed_to_prune = error != NULL;
    g_clear_error(&error);
    memory_cache_trim(home_memory_cache(engine_home(work->engine)));
    if (collection_is_due(collector) && !collect(collector, work->task, &error) &&
        task_check(work->task, NULL))
        g_warning("cannot collect: %s", error->message);
    return round_period_us(collector);
}

Collector *collector_new(Engine *engine)
{
    uint64_t delay_ms = home_settings(engine_home(engine))->gc_delay_ms;
    Collector *collector = g_new(Collector, 1);
    *collector = (Collector){
        .engine = engine,
        .delay_us = delay_ms > MAX_DELAY_MS ? TIME_NEVER : (int64_t)delay_ms * 1000,
        /* The last engine may have ended before it could collect. */
        .garbage_since_us = g_get_monotonic_time(),
        .surplus_since_us = g_hash_table_new(NULL, NULL),
        .collected_us = TIME_NEVER,
    };
    return collector;
}

void collector_start(Collector *collector, Scheduler *scheduler)
{
    scheduler_add(scheduler, run_round, NULL, collector, round_period_us(collector));
}

void collector_free(Collector *collector)
{
    g_hash_table_unref(collector->surplus_since_us);
    g_free(collector);
}
