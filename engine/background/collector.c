/* A round looks through the catalog, which is cheap, and collects only when there may be garbage.
 * A collection goes through every tree, so it is kept out of the way: it stops for each operation
 * that somebody waits for, and is followed by a rest that is many times its own length. */
#include "engine/background/collector.h"

#include "cow-store/base/scope.h"
#include "engine/host/deadline.h"
#include "engine/operations/storage/collect.h"
#include "engine/operations/storage/prune.h"

#define STORE_TURN "upkeep/store"
#define NEVER INT64_MAX
/* A longer delay is as good as never, and would overflow. */
#define MAX_DELAY_MS (36500 * G_TIME_SPAN_DAY / 1000)

enum {
    MIN_ROUND_MS = 100,
    MAX_ROUND_MS = 5000,
    REST_PER_WORK = 20,
    /* On an engine that is never idle, it still gets this share of the time. */
    WAIT_PER_WORK = 8,
    /* Operations that fail or replace an image leave garbage without saying so. */
    DELAYS_PER_SUSPICION = 20,
};

struct Janitor {
    Engine *engine;
    int64_t delay_us; /* or NEVER */
    Task *task;
    GThread *thread;
    pthread_mutex_t lock;
    pthread_cond_t stopping;
    atomic_uint waiters;
    _Atomic int64_t garbage_since_us; /* or NEVER */

    /* The rest is the thread's own. Times are by the monotonic clock. */
    GHashTable *surplus_since_us; /* a snapshot's id -> int64_t */
    int64_t collected_us;
    uint64_t collected_store_bytes;
    int64_t rest_until_us;
    int64_t work_until_us;
    int64_t waited_us;
};

void janitor_note_garbage(Janitor *janitor)
{
    int64_t none = NEVER;
    atomic_compare_exchange_strong(&janitor->garbage_since_us, &none, g_get_monotonic_time());
}

Turn *janitor_take_turn(Janitor *janitor, Task *task, GError **error)
{
    janitor->waiters++;
    Turn *turn = turn_take(janitor->engine->turns, STORE_TURN, task, error);
    janitor->waiters--;
    return turn;
}

static bool has_waited(const Janitor *janitor, int64_t since_us, int delays)
{
    return since_us != NEVER && (g_get_monotonic_time() - since_us) / delays >= janitor->delay_us;
}

/* Snapshots */

/* Returns the ids of those that have been surplus for the delay. */
static GHashTable *age_surplus(Janitor *janitor)
{
    g_autoptr(GHashTable) before = janitor->surplus_since_us;
    janitor->surplus_since_us = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    GHashTable *ripe = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) entries = catalog_list(janitor->engine->catalog, KIND_ANY);
    g_autoptr(GPtrArray) surplus = retention_find_surplus(entries, SURPLUS_ANY, g_get_real_time());
    for (size_t i = 0; i < surplus->len; i++) {
        const char *id = ((Entry *)surplus->pdata[i])->id;
        const int64_t *known_us = g_hash_table_lookup(before, id);
        int64_t since_us = known_us ? *known_us : g_get_monotonic_time();
        g_hash_table_insert(janitor->surplus_since_us, g_strdup(id),
                            g_memdup2(&since_us, sizeof since_us));
        if (has_waited(janitor, since_us, 1))
            g_hash_table_add(ripe, g_strdup(id));
    }
    return ripe;
}

static bool prune(Janitor *janitor, GError **error)
{
    g_autoptr(GHashTable) ripe = age_surplus(janitor);
    if (g_hash_table_size(janitor->surplus_since_us) == 0)
        return true;
    lull_await(janitor->engine->platform->lull);
    g_auto(GStrv) expired = prune_snapshots(janitor->engine, SURPLUS_EXPIRED, NULL, error);
    g_auto(GStrv) unneeded =
        expired ? prune_snapshots(janitor->engine, SURPLUS_ANY, ripe, error) : NULL;
    if (unneeded && *unneeded) /* they have had their delay */
        janitor->garbage_since_us = g_get_monotonic_time() - janitor->delay_us;
    return unneeded != NULL;
}

/* Pages */

static void stand_aside(const char *step, uint64_t done, uint64_t total, void *data)
{
    Janitor *janitor = data;
    int64_t began_us = g_get_monotonic_time();
    if (began_us < janitor->work_until_us || janitor->waiters > 0)
        return;
    lull_await(janitor->engine->platform->lull);
    int64_t ended_us = g_get_monotonic_time();
    janitor->waited_us += ended_us - began_us;
    janitor->work_until_us = ended_us + (ended_us - began_us) / WAIT_PER_WORK;
}

static uint64_t store_bytes(const Janitor *janitor)
{
    uint64_t bytes = 0;
    store_bytes_in_use(janitor->engine->platform->store, &bytes, NULL);
    return bytes;
}

static bool collection_is_due(Janitor *janitor)
{
    if (g_get_monotonic_time() < janitor->rest_until_us)
        return false;
    return has_waited(janitor, janitor->garbage_since_us, 1) ||
           (has_waited(janitor, janitor->collected_us, DELAYS_PER_SUSPICION) &&
            store_bytes(janitor) != janitor->collected_store_bytes);
}

static bool collect(Janitor *janitor, GError **error)
{
    g_autoptr(Turn) turn = turn_take(janitor->engine->turns, STORE_TURN, janitor->task, error);
    if (!turn)
        return false;
    janitor->garbage_since_us = NEVER;
    janitor->waited_us = 0;
    int64_t began_us = g_get_monotonic_time();
    Collection collection = {0};
    bool collected =
        collect_garbage(janitor->engine, SWEEP_GENTLE, &collection, janitor->task, error);

    janitor->collected_us = g_get_monotonic_time();
    janitor->collected_store_bytes = store_bytes(janitor);
    int64_t worked_us = janitor->collected_us - began_us - janitor->waited_us;
    janitor->rest_until_us = janitor->collected_us + worked_us * REST_PER_WORK;
    return collected;
}

/* The thread */

/* False once it is to stop. */
static bool await_round(Janitor *janitor)
{
    struct timespec deadline =
        deadline_after(CLAMP(janitor->delay_us / 1000 / 4, MIN_ROUND_MS, MAX_ROUND_MS));
    LOCK_SCOPE(&janitor->lock);
    while (task_check(janitor->task, NULL))
        if (!deadline_wait(&deadline, &janitor->stopping, &janitor->lock))
            return true;
    return false;
}

static void *work(void *data)
{
    Janitor *janitor = data;
    for (bool could_prune = true; await_round(janitor);) {
        g_autoptr(GError) error = NULL;
        if (!prune(janitor, &error) && could_prune)
            g_warning("cannot remove the snapshots that nothing needs: %s", error->message);
        could_prune = !error;
        g_clear_error(&error);
        memory_cache_trim(janitor->engine->platform->memory_cache);
        if (collection_is_due(janitor) && !collect(janitor, &error) &&
            task_check(janitor->task, NULL))
            g_warning("cannot collect: %s", error->message);
    }
    return NULL;
}

Janitor *janitor_new(Engine *engine)
{
    uint64_t delay_ms = engine->platform->settings.gc_delay_ms;
    Janitor *janitor = g_new(Janitor, 1);
    *janitor = (Janitor){
        .engine = engine,
        .delay_us = delay_ms > MAX_DELAY_MS ? NEVER : (int64_t)delay_ms * 1000,
        .task = task_new(stand_aside, janitor),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .stopping = PTHREAD_COND_INITIALIZER,
        /* The last engine may have ended before it could collect. */
        .garbage_since_us = g_get_monotonic_time(),
        .surplus_since_us = g_hash_table_new(NULL, NULL),
        .collected_us = NEVER,
    };
    return janitor;
}

void janitor_start(Janitor *janitor)
{
    janitor->thread = g_thread_new("janitor", work, janitor);
}

void janitor_free(Janitor *janitor)
{
    pthread_mutex_lock(&janitor->lock);
    task_cancel(janitor->task);
    pthread_cond_signal(&janitor->stopping);
    pthread_mutex_unlock(&janitor->lock);
    if (janitor->thread)
        g_thread_join(janitor->thread);
    g_hash_table_unref(janitor->surplus_since_us);
    task_free(janitor->task);
    g_free(janitor);
}
