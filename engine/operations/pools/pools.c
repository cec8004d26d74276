/* A member of a pool starts as a scratch VM. It goes through all that a new VM does, and runs a
 * command, so that its memory is mapped and its code is translated. Then it is paused, and waits
 * until start-batch.c makes a VM of it.
 *
 * It has its own randomness from the start. Its network is not read, so what it sends meanwhile
 * meets the policy, and the audit record, of the VM that it becomes. */
#include "engine/operations/pools/pools.h"

#include <inttypes.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/id.h"
#include "engine/operations/images/image.h"
#include "engine/operations/lifecycle/steps.h"
#include "engine/vm/quarantine.h"

enum {
    ANSWER_TIMEOUT_MS = 120 * 1000,
};

static const WarmPoolStatus *status_at(const GArray *statuses, size_t index)
{
    return &g_array_index(statuses, WarmPoolStatus, index);
}

static Entry *find_source(Engine *engine, const char *reference, GError **error)
{
    return catalog_resolve(engine_catalog(engine), reference, KIND_SNAPSHOT | KIND_IMAGE, error);
}

/* Managing */

void pool_info_free(PoolInfo *info)
{
    g_free(info->source);
    g_free(info->failure);
    g_free(info);
}

static PoolInfo *describe(Engine *engine, const WarmPoolStatus *status)
{
    g_autoptr(Entry) entry = find_source(engine, status->source, NULL);
    bool is_snapshot = entry && entry_kind(entry) == KIND_SNAPSHOT;
    PoolInfo info = {
        .source =
            is_snapshot ? g_strconcat("snapshot/", entry->name, NULL) : g_strdup(status->source),
        .size = status->size,
        .ready = status->ready,
        .failure = g_strdup(status->failure),
    };
    return g_memdup2(&info, sizeof info);
}

static bool has_source(Engine *engine, const char *source)
{
    g_autoptr(Entry) entry = find_source(engine, source, NULL);
    return entry || image_find_recipe(source, NULL);
}

GPtrArray *engine_list_pools(Engine *engine)
{
    g_autoptr(GArray) statuses = warm_pools_list(engine_warm_pools(engine));
    GPtrArray *infos = g_ptr_array_new_with_free_func((GDestroyNotify)pool_info_free);
    for (size_t i = 0; i < statuses->len; i++)
        if (has_source(engine, status_at(statuses, i)->source))
            g_ptr_array_add(infos, describe(engine, status_at(statuses, i)));
    return infos;
}

/* What warm-pools.h calls the source. A built-in image need not have been built. */
static char *name_source(Engine *engine, const char *reference, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(Entry) entry = find_source(engine, reference, &cause);
    const Recipe *recipe = g_error_matches(cause, TINE_ERROR, TINE_ERROR_NOT_FOUND)
                               ? image_find_recipe(reference, NULL)
                               : NULL;
    if (recipe)
        return g_strconcat("image/", recipe->name, NULL);
    if (!entry)
        g_propagate_error(error, g_steal_pointer(&cause));
    else if (entry_kind(entry) == KIND_IMAGE)
        return g_strconcat("image/", entry->name, NULL);
    else if (entry->snapshot->content->memory)
        return g_strconcat("snapshot/", entry->id, NULL);
    else
        fail(error, TINE_ERROR_INVALID,
             "the snapshot '%s' has only a disk; boot it, and take a snapshot of that VM",
             entry->name);
    return NULL;
}

static bool find_status(const GArray *statuses, const char *source, WarmPoolStatus *status)
{
    for (size_t i = 0; i < statuses->len; i++)
        if (g_str_equal(status_at(statuses, i)->source, source)) {
            *status = *status_at(statuses, i);
            return true;
        }
    return false;
}

static bool check_size(Engine *engine, uint32_t size, GError **error)
{
    const Settings *settings = home_settings(engine_home(engine));
    uint64_t most = MIN(settings->max_vms, settings->max_running_vms);
    return (size >= 1 && size <= most) ||
           fail(error, TINE_ERROR_INVALID,
                "give a size from 1 to %" PRIu64
                ", or raise max-vms and max-running-vms in " SETTINGS_FILE,
                most);
}

PoolInfo *engine_set_pool(Engine *engine, const char *reference, uint32_t size, GError **error)
{
    g_autofree char *source = name_source(engine, reference, error);
    if (!source || !check_size(engine, size, error) ||
        !warm_pools_set(engine_warm_pools(engine), source, size, error)) {
        fail_context(error, "cannot set the pool");
        return NULL;
    }
    engine_note_pool_changed(engine);
    g_autoptr(GArray) statuses = warm_pools_list(engine_warm_pools(engine));
    WarmPoolStatus status = {source, size, 0, NULL};
    find_status(statuses, source, &status);
    return describe(engine, &status);
}

bool engine_remove_pool(Engine *engine, const char *reference, GError **error)
{
    g_autofree char *source = name_source(engine, reference, error);
    g_autoptr(GArray) statuses = warm_pools_list(engine_warm_pools(engine));
    if (source && !find_status(statuses, source, &(WarmPoolStatus){0}))
        return fail(error, TINE_ERROR_NOT_FOUND, "'%s' has no pool; see 'tine pool ls'", reference);
    return (source && warm_pools_set(engine_warm_pools(engine), source, 0, error)) ||
           fail_context(error, "cannot remove the pool");
}

/* Filling */

/* An image may have no such program, and then the attempt has to do. */
static void run_a_command(ScratchVm *vm, Task *task)
{
    Agent__Start start = AGENT__START__INIT;
    start.command = (char *[]){"true"};
    start.n_command = 1;
    start.timeout_ms = ANSWER_TIMEOUT_MS;
    g_autoptr(BlockingStream) stream = scratch_vm_exec(vm, &start, task, NULL);
    const void *event = stream;
    while (event && blocking_stream_receive(stream, &event, NULL))
        continue;
}

static bool prepare_guest(ScratchVm *vm, const WarmVm *warm, Task *task, GError **error)
{
    Preparation preparation = {
        .reseeds = true,
        .tsc_khz = launch_tsc_khz(warm->launch),
        .hostname = text_or_null(warm->origin->snapshot->vm_name) ?: warm->origin->image_name,
        .machine_id = warm->vm_id,
        .event = warm->has_started_services ? "boot" : NULL,
    };
    if (!guest_upgrade_agent(vm, task, error) || !guest_prepare(vm, &preparation, task, error))
        return false;
    run_a_command(vm, task);
    /* The agent then knows the generators of all that has started, and need not look for them. */
    return guest_prepare(vm, &(Preparation){.reseeds = true}, task, error);
}

static bool start_guest(Engine *engine, WarmVm *warm, Task *task, GError **error)
{
    const Record__Snapshot *snapshot = warm->origin->snapshot;
    Content content = content_from_record(snapshot->content);
    if (!quarantine_check_content(engine_home(engine), &content, error))
        return false;
    g_autoptr(Launch) launch =
        launch_prepare(engine_platform(engine), snapshot->profile, &content, 1, task, error);
    g_autoptr(ScratchVm) vm = launch ? scratch_vm_new(engine, &content.disk, error) : NULL;
    if (!vm)
        return false;
    g_clear_pointer(&launch->foreground, foreground_leave);
    warm->launch->network = launch->network ? g_bytes_ref(launch->network) : NULL;
    warm->launch->has_placeholders = launch->has_placeholders;
    warm->patch_pages = launch->memory->patch->count;

    vm->holds_network = true;
    vm->notify = scratch_vm_fail_on_stall;
    if (!vm_begin_start(vm, launch, task, error) ||
        !vm_finish_start(vm, prepare_guest(vm, warm, task, error), error) ||
        !fault_check("pool.park", error))
        return false;
    warm->guest = vm_park(vm, error);
    return warm->guest != NULL;
}

static bool has_spare_memory(Engine *engine, uint64_t bytes, GError **error)
{
    g_autoptr(MemoryReservation) trial =
        host_memory_reserve_spare(engine_platform(engine)->host_memory, 1, bytes, NULL);
    return trial || fail(error, TINE_ERROR_EXHAUSTED, "the host is short of memory");
}

static bool add_member(Engine *engine, const char *source, Entry *origin, Task *task,
                       GError **error)
{
    /* Far more than a start takes, so that it is not soon discarded again. */
    uint64_t headroom_bytes = host_memory_cost_of_boot(origin->snapshot->profile->memory_bytes);
    if (!engine_check_starts_allowed(engine, error) ||
        !engine_check_room_for_warm_vms(engine, 1, error) ||
        !has_spare_memory(engine, headroom_bytes, error))
        return false;
    foreground_await_idle(engine_platform(engine)->foreground, task);

    g_autoptr(Entry) image = catalog_resolve(engine_catalog(engine), source, KIND_IMAGE, NULL);
    WarmVm *warm = g_new(WarmVm, 1);
    *warm = (WarmVm){
        .vm_id = id_generate(),
        .origin = entry_ref(origin),
        .launch = launch_new(engine_platform(engine), origin->snapshot->profile),
        .has_started_services = image && !image->image->prestart,
    };
    g_clear_pointer(&warm->launch->foreground, foreground_leave);
    if (!start_guest(engine, warm, task, error) ||
        !has_spare_memory(engine, host_memory_cost_of_restore(), error)) {
        warm_vm_free(warm);
        return false;
    }
    warm_pools_add(engine_warm_pools(engine), source, warm);
    engine_trim_warm_pools(engine);
    return true;
}

static bool tend(Engine *engine, const WarmPoolStatus *status, bool *added, Task *task,
                 GError **error)
{
    WarmPools *pools = engine_warm_pools(engine);
    if (!has_source(engine, status->source))
        return warm_pools_set(pools, status->source, 0, error);
    g_autoptr(Entry) origin = create_find_origin(engine, status->source, task, error);
    if (!origin)
        return false;
    if (g_str_has_prefix(status->source, "image/") && !*origin->snapshot->boot_key)
        return fail(error, TINE_ERROR_TIMEOUT, "part of the image's boot timed out");
    warm_pools_discard_stale(pools, status->source, origin->id, engine_driver(engine));
    if (status->ready >= status->size)
        return true;
    if (!add_member(engine, status->source, origin, task, error))
        return false;
    *added = true;
    return true;
}

bool engine_tend_pools(Engine *engine, bool retry, Task *task)
{
    WarmPools *pools = engine_warm_pools(engine);
    while (warm_pools_count(pools) > 0 &&
           !has_spare_memory(engine, host_memory_cost_of_restore(), NULL))
        warm_pools_discard_one(pools);
    g_autoptr(GArray) statuses = warm_pools_list(pools);
    bool added = false;
    for (size_t i = 0; i < statuses->len && task_check(task, NULL); i++) {
        const WarmPoolStatus *status = status_at(statuses, i);
        if (status->failure && !retry && has_source(engine, status->source))
            continue;
        g_autoptr(GError) error = NULL;
        tend(engine, status, &added, task, &error);
        warm_pools_set_failure(pools, status->source, error ? error->message : NULL);
    }
    return added;
}
