/* The processes of one machine profile are a group. The pool's own thread fills and drops groups.
 * Other threads only add a group, or take a process from one. */
#include "engine/vm/pool.h"

#include "cow-store/base/scope.h"
#include "snapshot/profile.h"

enum {
    MAX_GROUPS = 3,
    /* A group grows to at most this many times `pool-size`. */
    MAX_GROWTH = 5,
    IDLE_US = 120 * G_USEC_PER_SEC,
};

typedef struct {
    GBytes *hardware;
    Record__Profile *profile; /* without its boot, which a guest that is restored does not use */
    GQueue processes;
    int64_t wanted_us;
    size_t batch_size; /* the most VMs that one request has started lately */
    int64_t batch_us;  /* when that was, or TIME_NEVER once it is forgotten */
    bool failing;      /* it is not refilled until it is wanted again */
} Group;

struct QemuPool {
    Driver *driver;
    HostMemory *host_memory;
    Foreground *foreground;
    Meters *meters;
    size_t size;
    GThread *thread;

    pthread_mutex_t mutex;
    Condition changed;
    GQueue groups; /* the one that was wanted last comes first */
    bool closing;
};

static Group *group_new(GBytes *hardware)
{
    Group *group = g_new(Group, 1);
    *group = (Group){
        .hardware = g_bytes_ref(hardware),
        .batch_us = TIME_NEVER,
        .profile = record__profile__unpack(NULL, g_bytes_get_size(hardware),
                                           g_bytes_get_data(hardware, NULL)),
    };
    return group;
}

static void group_free(Group *group)
{
    g_queue_clear_full(&group->processes, (GDestroyNotify)qemu_process_discard);
    record__profile__free_unpacked(group->profile, NULL);
    g_bytes_unref(group->hardware);
    g_free(group);
}

/* The pool's thread, which holds the mutex except while it starts or ends a process. */

static size_t target_size(const QemuPool *pool, const Group *group)
{
    return CLAMP(group->batch_size, pool->size, pool->size * MAX_GROWTH);
}

static Group *find_lacking(QemuPool *pool)
{
    for (GList *each = pool->groups.head; each; each = each->next) {
        Group *group = each->data;
        if (group->processes.length < target_size(pool, group) && !group->failing)
            return group;
    }
    return NULL;
}

static void refill(QemuPool *pool, Group *group)
{
    pthread_mutex_unlock(&pool->mutex);
    foreground_await_idle(pool->foreground, NULL);
    /* Whoever next starts a process for a VM will meet the same error, and can report it. */
    g_autoptr(MemoryReservation) reservation =
        host_memory_reserve_spare(pool->host_memory, 1, host_memory_cost_of_restore(), NULL);
    QemuProcess *process =
        reservation ? qemu_process_launch(pool->driver, group->profile, NULL, NULL, NULL) : NULL;
    pthread_mutex_lock(&pool->mutex);
    if (process)
        g_queue_push_tail(&group->processes, process);
    group->failing = !process;
}

static void drop_last_group(QemuPool *pool)
{
    Group *group = g_queue_pop_tail(&pool->groups);
    pthread_mutex_unlock(&pool->mutex);
    group_free(group);
    pthread_mutex_lock(&pool->mutex);
}

static Group *find_oldest_batch(QemuPool *pool)
{
    Group *oldest = NULL;
    for (GList *each = pool->groups.head; each; each = each->next) {
        Group *group = each->data;
        if (group->batch_us < (oldest ? oldest->batch_us : TIME_NEVER))
            oldest = group;
    }
    return oldest;
}

static void forget_batch(QemuPool *pool, Group *group)
{
    group->batch_size = 0;
    group->batch_us = TIME_NEVER;
    GQueue surplus = G_QUEUE_INIT;
    while (group->processes.length > pool->size)
        g_queue_push_tail(&surplus, g_queue_pop_tail(&group->processes));
    pthread_mutex_unlock(&pool->mutex);
    g_queue_clear_full(&surplus, (GDestroyNotify)qemu_process_discard);
    pthread_mutex_lock(&pool->mutex);
}

static void *maintain(void *data)
{
    QemuPool *pool = data;
    LOCK_SCOPE(&pool->mutex);
    while (!pool->closing || pool->groups.length > 0) {
        const Group *last = g_queue_peek_tail(&pool->groups);
        int64_t expires_us = last ? last->wanted_us + IDLE_US : TIME_NEVER;
        Group *lacking = find_lacking(pool), *grown = find_oldest_batch(pool);
        int64_t shrinks_us = grown ? grown->batch_us + IDLE_US : TIME_NEVER;
        if (pool->closing || expires_us <= g_get_monotonic_time() ||
            pool->groups.length > MAX_GROUPS)
            drop_last_group(pool);
        else if (grown && shrinks_us <= g_get_monotonic_time())
            forget_batch(pool, grown);
        else if (lacking)
            refill(pool, lacking);
        else
            condition_wait(&pool->changed, &pool->mutex, NULL, MIN(expires_us, shrinks_us));
    }
    return NULL;
}

QemuPool *qemu_pool_new(Driver *driver, HostMemory *host_memory, Foreground *foreground,
                        Meters *meters)
{
    QemuPool *pool = g_new(QemuPool, 1);
    *pool = (QemuPool){
        .driver = driver,
        .host_memory = host_memory,
        .foreground = foreground,
        .meters = meters,
        .size = home_settings(driver_home(driver))->pool_size,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    pool->thread = g_thread_new("pool", maintain, pool);
    return pool;
}

void qemu_pool_free(QemuPool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    pool->closing = true;
    condition_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->mutex);
    g_thread_join(pool->thread);
    g_free(pool);
}

/* With the mutex. */
static Group *want_group(QemuPool *pool, const Record__Profile *profile)
{
    g_autoptr(GBytes) hardware = profile_pack_hardware(profile);
    GList *found = pool->groups.head;
    while (found && !g_bytes_equal(((Group *)found->data)->hardware, hardware))
        found = found->next;
    Group *group = found ? found->data : group_new(hardware);
    if (found)
        g_queue_delete_link(&pool->groups, found);
    g_queue_push_head(&pool->groups, group);
    group->wanted_us = g_get_monotonic_time();
    group->failing = false;
    condition_broadcast(&pool->changed);
    return group;
}

void qemu_pool_expect(QemuPool *pool, const Record__Profile *profile, size_t count)
{
    LOCK_SCOPE(&pool->mutex);
    Group *group = want_group(pool, profile);
    if (count >= group->batch_size && count > pool->size) {
        group->batch_size = count;
        group->batch_us = g_get_monotonic_time();
    }
}

static QemuProcess *take_waiting(QemuPool *pool, const Record__Profile *profile)
{
    LOCK_SCOPE(&pool->mutex);
    return g_queue_pop_head(&want_group(pool, profile)->processes);
}

QemuProcess *qemu_pool_take(QemuPool *pool, const Record__Profile *profile, GError **error)
{
    for (QemuProcess *process; (process = take_waiting(pool, profile));
         qemu_process_discard(process)) {
        if (qemu_process_is_usable(process, pool->driver)) {
            pool->meters->pool_hits++;
            return process;
        }
    }
    pool->meters->pool_misses++;
    return qemu_process_launch(pool->driver, profile, NULL, NULL, error);
}

size_t qemu_pool_count(QemuPool *pool)
{
    LOCK_SCOPE(&pool->mutex);
    size_t count = 0;
    for (const GList *each = pool->groups.head; each; each = each->next)
        count += ((const Group *)each->data)->processes.length;
    return count;
}
