#include "engine/core/core.h"

#include <inttypes.h>

#include "cow-store/base/scope.h"

typedef struct {
    size_t all;
    size_t running;
} VmCounts;

struct Engine {
    Platform *platform;
    Catalog *catalog;
    LockTable *locks;
    EntryPins *pins;
    WarmPools *warm_pools;
    EngineListener listener;
    _Atomic Record__Accelerator accelerator;
    atomic_int start_refusals;

    /* It is never held across anything that blocks, so the loop thread may take it. */
    pthread_mutex_t mutex;
    GHashTable *vms; /* id -> Vm */
    VmCounts reserved;
    GHashTable *rebuild_failures; /* image id -> reason */
};

static bool reclaim_memory(void *warm_pools)
{
    return warm_pools_discard_one(warm_pools);
}

Engine *engine_new(const char *home, GMainContext *loop, GError **error)
{
    Platform *platform = platform_open(home, loop, error);
    if (!platform)
        return NULL;
    Catalog *catalog = catalog_open(home_store(platform->home), error);
    EntryPins *pins = catalog ? entry_pins_new(catalog) : NULL;
    WarmPools *warm_pools = pins ? warm_pools_open(home_store(platform->home), pins, error) : NULL;
    if (!warm_pools) {
        g_clear_pointer(&pins, entry_pins_free);
        g_clear_pointer(&catalog, catalog_free);
        platform_close(platform, true);
        return NULL;
    }
    host_memory_set_reclaimer(platform->host_memory, reclaim_memory, warm_pools);
    Engine *engine = g_new(Engine, 1);
    *engine = (Engine){
        .platform = platform,
        .catalog = catalog,
        .locks = lock_table_new(),
        .pins = pins,
        .warm_pools = warm_pools,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .vms = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)vm_close),
        .rebuild_failures = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
    };
    return engine;
}

static void halt_for_deleted_home(void *id, void *vm, void *unused)
{
    vm_halt(vm, "its home was deleted");
}

void engine_free(Engine *engine)
{
    bool is_deleted = home_folder_state(home_folder(engine_home(engine))) == HOME_DELETED;
    if (is_deleted)
        g_hash_table_foreach(engine->vms, halt_for_deleted_home, NULL);
    bool vms_running = !is_deleted && engine_count_running_vms(engine) > 0;
    g_hash_table_unref(engine->vms);
    g_hash_table_unref(engine->rebuild_failures);
    warm_pools_free(engine->warm_pools);
    entry_pins_free(engine->pins);
    catalog_free(engine->catalog);
    platform_close(engine->platform, vms_running);
    lock_table_free(engine->locks);
    g_free(engine);
}

Platform *engine_platform(const Engine *engine)
{
    return engine->platform;
}

Home *engine_home(const Engine *engine)
{
    return engine->platform->home;
}

Driver *engine_driver(const Engine *engine)
{
    return engine->platform->driver;
}

Store *engine_store(const Engine *engine)
{
    return home_store(engine->platform->home);
}

Catalog *engine_catalog(const Engine *engine)
{
    return engine->catalog;
}

LockTable *engine_locks(const Engine *engine)
{
    return engine->locks;
}

EntryPins *engine_pins(const Engine *engine)
{
    return engine->pins;
}

WarmPools *engine_warm_pools(const Engine *engine)
{
    return engine->warm_pools;
}

Record__Accelerator engine_accelerator(const Engine *engine)
{
    return engine->accelerator;
}

void engine_set_accelerator(Engine *engine, Record__Accelerator accelerator)
{
    engine->accelerator = accelerator;
}

char *engine_get_rebuild_failure(Engine *engine, const char *image_id)
{
    LOCK_SCOPE(&engine->mutex);
    return g_strdup(g_hash_table_lookup(engine->rebuild_failures, image_id));
}

void engine_set_rebuild_failure(Engine *engine, const char *image_id, const char *reason)
{
    LOCK_SCOPE(&engine->mutex);
    g_hash_table_replace(engine->rebuild_failures, g_strdup(image_id), g_strdup(reason));
}

/* Events */

void engine_set_listener(Engine *engine, EngineListener listener)
{
    engine->listener = listener;
}

const EngineListener *engine_listener(const Engine *engine)
{
    return &engine->listener;
}

void engine_note_schedule_changed(Engine *engine)
{
    engine->listener.schedule_changed(engine->listener.data);
}

void engine_note_entry_removed(Engine *engine)
{
    engine->listener.entry_removed(engine->listener.data);
}

void engine_note_pool_changed(Engine *engine)
{
    engine->listener.pool_changed(engine->listener.data);
}

void engine_note_vm_event(Engine *engine, const char *vm_id, VmEvent event)
{
    engine->listener.vm_event(vm_id, event, engine->listener.data);
}

static void on_vm_event(Vm *vm, VmEvent event, void *engine)
{
    engine_note_vm_event(engine, vm->id, event);
}

/* The table of VMs */

Vm *engine_add_vm(Engine *engine, const VmSpec *spec, GError **error)
{
    Vm *vm = vm_new(engine->platform, spec, on_vm_event, engine, error);
    if (!vm)
        return NULL;
    LOCK_SCOPE(&engine->mutex);
    g_hash_table_insert(engine->vms, vm->id, vm);
    return vm;
}

void engine_discard_vm(Engine *engine, Vm *vm)
{
    pthread_mutex_lock(&engine->mutex);
    g_hash_table_steal(engine->vms, vm->id);
    pthread_mutex_unlock(&engine->mutex);
    vm_discard(vm);
}

Vm *engine_find_vm(Engine *engine, const char *id)
{
    LOCK_SCOPE(&engine->mutex);
    Vm *vm = g_hash_table_lookup(engine->vms, id);
    return vm ? vm_ref(vm) : NULL;
}

static void add_reference(void *id, void *vm, void *vms)
{
    g_ptr_array_add(vms, vm_ref(vm));
}

GPtrArray *engine_list_vms(Engine *engine)
{
    GPtrArray *vms = g_ptr_array_new_with_free_func((GDestroyNotify)vm_unref);
    LOCK_SCOPE(&engine->mutex);
    g_hash_table_foreach(engine->vms, add_reference, vms);
    return vms;
}

bool engine_has_entry(Engine *engine, const char *id)
{
    g_autoptr(Entry) entry = catalog_get(engine->catalog, id);
    return entry != NULL;
}

static VmCounts count_vms(Engine *engine)
{
    g_autoptr(GPtrArray) vms = catalog_list(engine->catalog, KIND_VM);
    VmCounts counts = {.all = vms->len};
    for (size_t i = 0; i < vms->len; i++)
        counts.running += entry_is_running(vms->pdata[i]);
    return counts;
}

size_t engine_count_running_vms(Engine *engine)
{
    return count_vms(engine).running;
}

/* Reservations */

struct VmReservation {
    Engine *engine;
    VmCounts counts;
};

static bool check_limit(size_t present, size_t wanted, uint64_t limit, const char *key,
                        const char *what, const char *remedy, GError **error)
{
    return wanted == 0 || present + wanted <= limit ||
           fail(error, TINE_ERROR_EXHAUSTED,
                "%zu more would pass the limit of %" PRIu64 " %s, as there %s %zu; %s some, or "
                "raise %s in " SETTINGS_FILE,
                wanted, limit, what, present == 1 ? "is" : "are", present, remedy, key);
}

/* With the mutex. */
static bool check_limits(Engine *engine, VmCounts wanted, GError **error)
{
    const Settings *settings = home_settings(engine_home(engine));
    VmCounts reserved = engine->reserved;
    /* The table has every VM, so a home that is far from its limits needs no look at the catalog.
     */
    if (g_hash_table_size(engine->vms) + reserved.running + wanted.running <=
        MIN(settings->max_vms, settings->max_running_vms))
        return true;
    VmCounts listed = count_vms(engine);
    return check_limit(listed.all + reserved.all, wanted.all, settings->max_vms, "max-vms", "VMs",
                       "remove", error) &&
           check_limit(listed.running + reserved.running, wanted.running, settings->max_running_vms,
                       "max-running-vms", "running VMs", "suspend or remove", error);
}

void engine_count_start_refusals(Engine *engine, int change)
{
    engine->start_refusals += change;
}

bool engine_check_starts_allowed(Engine *engine, GError **error)
{
    return engine->start_refusals == 0 ||
           fail(error, TINE_ERROR_UNAVAILABLE, "the engine is stopping");
}

static VmReservation *reserve(Engine *engine, VmCounts wanted, GError **error)
{
    LOCK_SCOPE(&engine->mutex);
    if (!engine_check_starts_allowed(engine, error) || !check_limits(engine, wanted, error))
        return NULL;
    engine->reserved.all += wanted.all;
    engine->reserved.running += wanted.running;
    return g_memdup2(&(VmReservation){engine, wanted}, sizeof(VmReservation));
}

bool engine_check_room_for_warm_vms(Engine *engine, size_t more, GError **error)
{
    size_t count = warm_pools_count(engine->warm_pools) + more;
    LOCK_SCOPE(&engine->mutex);
    return count == 0 || check_limits(engine, (VmCounts){count, count}, error);
}

void engine_trim_warm_pools(Engine *engine)
{
    while (!engine_check_room_for_warm_vms(engine, 0, NULL))
        warm_pools_discard_one(engine->warm_pools);
}

VmReservation *engine_reserve_new_vms(Engine *engine, size_t count, GError **error)
{
    g_autoptr(VmReservation) reservation = reserve(engine, (VmCounts){count, count}, error);
    if (!reservation)
        return NULL;
    /* Their Launch will reserve the memory, but only after a capture, or the build of an image. */
    g_autoptr(MemoryReservation) trial = host_memory_reserve(engine->platform->host_memory, count,
                                                             host_memory_cost_of_restore(), error);
    return trial ? g_steal_pointer(&reservation) : NULL;
}

VmReservation *engine_reserve_start(Engine *engine, Entry *vm, GError **error)
{
    VmReservation *reservation =
        reserve(engine, (VmCounts){.running = !entry_is_running(vm)}, error);
    engine_trim_warm_pools(engine);
    return reservation;
}

void vm_reservation_free(VmReservation *reservation)
{
    Engine *engine = reservation->engine;
    LOCK_SCOPE(&engine->mutex);
    engine->reserved.all -= reservation->counts.all;
    engine->reserved.running -= reservation->counts.running;
    g_free(reservation);
}

bool engine_lock_name(Engine *engine, LockClass class, const char *name, Lock **lock, Task *task,
                      GError **error)
{
    if (!text_or_null(name))
        return true;
    *lock = lock_take(engine->locks, (LockKey){class, name}, task, error);
    return *lock != NULL;
}
