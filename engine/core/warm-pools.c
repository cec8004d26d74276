#include "engine/core/warm-pools.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/records.h"

#define TABLE "pools"
#define SNAPSHOT_PREFIX "snapshot/"

typedef struct {
    char *source;
    uint32_t size;
    char *failure;
    EntryPin *pin; /* keeps an automatic snapshot from being pruned; may be NULL */
    GQueue members;
} Pool;

/* Discarding a member blocks, so it is done after the mutex is released. */
struct WarmPools {
    Store *store;
    EntryPins *pins;
    pthread_mutex_t write_lock; /* over a commit and its effect in memory */
    pthread_mutex_t mutex;
    GList *pools;
};

void warm_vm_free(WarmVm *vm)
{
    g_clear_pointer(&vm->guest, parked_guest_discard);
    launch_free(vm->launch);
    entry_unref(vm->origin);
    g_free(vm->vm_id);
    g_free(vm);
}

static void discard_all(GQueue *members)
{
    g_queue_clear_full(members, (GDestroyNotify)warm_vm_free);
}

static void pool_free(void *data)
{
    Pool *pool = data;
    discard_all(&pool->members);
    g_clear_pointer(&pool->pin, entry_pin_free);
    g_free(pool->source);
    g_free(pool->failure);
    g_free(pool);
}

static int compare_sources(const void *one, const void *other)
{
    return strcmp(((const Pool *)one)->source, ((const Pool *)other)->source);
}

/* With the mutex. */
static Pool *find(WarmPools *pools, const char *source)
{
    GList *found =
        g_list_find_custom(pools->pools, &(Pool){.source = (char *)source}, compare_sources);
    return found ? found->data : NULL;
}

/* Sizes */

/* Moves the members beyond `size` to `surplus`. */
static void resize(WarmPools *pools, const char *source, uint32_t size, GQueue *surplus)
{
    LOCK_SCOPE(&pools->mutex);
    Pool *pool = find(pools, source);
    if (!pool) {
        pool = g_memdup2(&(Pool){.source = g_strdup(source)}, sizeof *pool);
        if (g_str_has_prefix(source, SNAPSHOT_PREFIX))
            pool->pin = entry_pins_add_id(pools->pins, source + strlen(SNAPSHOT_PREFIX));
        pools->pools = g_list_insert_sorted(pools->pools, pool, compare_sources);
    }
    pool->size = size;
    g_clear_pointer(&pool->failure, g_free);
    while (pool->members.length > size)
        g_queue_push_tail(surplus, g_queue_pop_head(&pool->members));
    if (size == 0) {
        pools->pools = g_list_remove(pools->pools, pool);
        pool_free(pool);
    }
}

WarmPools *warm_pools_open(Store *store, EntryPins *pins, GError **error)
{
    g_autoptr(GPtrArray) records = records_list(store, TABLE, error);
    if (!records)
        return NULL;
    WarmPools *pools = g_new(WarmPools, 1);
    *pools = (WarmPools){store, pins, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, NULL};
    for (size_t i = 0; i < records->len; i++) {
        const Record *record = records->pdata[i];
        Record__Pool *stored = record->value
                                   ? record__pool__unpack(NULL, g_bytes_get_size(record->value),
                                                          g_bytes_get_data(record->value, NULL))
                                   : NULL;
        if (stored)
            resize(pools, record->key, stored->size, NULL);
        record__pool__free_unpacked(stored, NULL);
    }
    return pools;
}

void warm_pools_free(WarmPools *pools)
{
    g_list_free_full(pools->pools, pool_free);
    g_free(pools);
}

bool warm_pools_set(WarmPools *pools, const char *source, uint32_t size, GError **error)
{
    Record__Pool record = RECORD__POOL__INIT;
    record.size = size;
    g_autofree uint8_t *packed = g_malloc(record__pool__get_packed_size(&record));
    g_autoptr(RecordBatch) batch = record_batch_new();
    if (size > 0)
        record_batch_put(batch, TABLE, source, packed, record__pool__pack(&record, packed));
    else
        record_batch_delete(batch, TABLE, source);

    LOCK_SCOPE(&pools->write_lock);
    if (!fault_check("pool.commit", error) || !records_commit(pools->store, batch, NULL, error))
        return false;
    GQueue surplus = G_QUEUE_INIT;
    resize(pools, source, size, &surplus);
    discard_all(&surplus);
    return true;
}

static void status_clear(void *data)
{
    WarmPoolStatus *status = data;
    g_free(status->source);
    g_free(status->failure);
}

GArray *warm_pools_list(WarmPools *pools)
{
    GArray *statuses = g_array_new(false, false, sizeof(WarmPoolStatus));
    g_array_set_clear_func(statuses, status_clear);
    LOCK_SCOPE(&pools->mutex);
    for (const GList *each = pools->pools; each; each = each->next) {
        const Pool *pool = each->data;
        WarmPoolStatus status = {g_strdup(pool->source), pool->size, pool->members.length,
                                 g_strdup(pool->failure)};
        g_array_append_val(statuses, status);
    }
    return statuses;
}

void warm_pools_set_failure(WarmPools *pools, const char *source, const char *failure)
{
    LOCK_SCOPE(&pools->mutex);
    Pool *pool = find(pools, source);
    if (!pool)
        return;
    g_free(pool->failure);
    pool->failure = g_strdup(failure);
}

/* Members */

size_t warm_pools_count(WarmPools *pools)
{
    LOCK_SCOPE(&pools->mutex);
    size_t count = 0;
    for (const GList *each = pools->pools; each; each = each->next)
        count += ((const Pool *)each->data)->members.length;
    return count;
}

void warm_pools_add(WarmPools *pools, const char *source, WarmVm *vm)
{
    pthread_mutex_lock(&pools->mutex);
    Pool *pool = find(pools, source);
    bool is_wanted = pool && pool->members.length < pool->size;
    if (is_wanted)
        g_queue_push_tail(&pool->members, vm);
    pthread_mutex_unlock(&pools->mutex);
    if (!is_wanted)
        warm_vm_free(vm);
}

static WarmVm *take_matching(WarmPools *pools, const char *origin_id, bool needs_secrets)
{
    LOCK_SCOPE(&pools->mutex);
    for (const GList *each = pools->pools; each; each = each->next) {
        GQueue *members = &((Pool *)each->data)->members;
        const WarmVm *first = g_queue_peek_head(members);
        if (first && g_str_equal(first->origin->id, origin_id) &&
            !(needs_secrets && first->has_started_services))
            return g_queue_pop_head(members);
    }
    return NULL;
}

WarmVm *warm_pools_take(WarmPools *pools, const char *origin_id, bool needs_secrets, Driver *driver)
{
    WarmVm *vm;
    while ((vm = take_matching(pools, origin_id, needs_secrets)) &&
           !qemu_process_is_usable(vm->guest->process, driver))
        warm_vm_free(vm);
    return vm;
}

static WarmVm *take_oldest(WarmPools *pools, const char *source)
{
    LOCK_SCOPE(&pools->mutex);
    Pool *pool = find(pools, source);
    return pool ? g_queue_pop_head(&pool->members) : NULL;
}

/* Each member leaves the pool while it is checked, which may block. */
void warm_pools_discard_stale(WarmPools *pools, const char *source, const char *origin_id,
                              Driver *driver)
{
    pthread_mutex_lock(&pools->mutex);
    const Pool *pool = find(pools, source);
    size_t count = pool ? pool->members.length : 0;
    pthread_mutex_unlock(&pools->mutex);
    for (WarmVm *vm; count > 0 && (vm = take_oldest(pools, source)); count--)
        if (g_str_equal(vm->origin->id, origin_id) &&
            qemu_process_is_usable(vm->guest->process, driver))
            warm_pools_add(pools, source, vm);
        else
            warm_vm_free(vm);
}

static WarmVm *take_from_fullest(WarmPools *pools)
{
    LOCK_SCOPE(&pools->mutex);
    GQueue *fullest = NULL;
    for (const GList *each = pools->pools; each; each = each->next) {
        GQueue *members = &((Pool *)each->data)->members;
        if (!fullest || members->length > fullest->length)
            fullest = members;
    }
    return fullest ? g_queue_pop_tail(fullest) : NULL;
}

bool warm_pools_discard_one(WarmPools *pools)
{
    WarmVm *vm = take_from_fullest(pools);
    if (!vm)
        return false;
    warm_vm_free(vm);
    return true;
}
