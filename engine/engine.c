/* The engine's life, and its table of VMs. */
#include "engine/engine-private.h"

#include <sys/resource.h>

#include "cow-store/base/scope.h"
#include "engine/host/process.h"
#include "engine/background/memory-move.h"
#include "engine/network/past-revocations.h"
#include "engine/operations/lifecycle/power.h"
#include "engine/background/repair.h"
#include "engine/background/health-check.h"
#include "snapshot/label.h"

enum {
    /* For a guest that is rebooting as the engine stops. */
    CLOSE_GRACE_MS = 30 * 1000,
    MAX_OPEN_FILES = 65536,
};

static bool attend(Job *job, Task *task, GError **error)
{
    /* Without a task it could not be refused its turn; with one, a removal can cut it short. */
    job->task = task;
    turn_set_task(job->turn, task);
    if (!turn_is_borrowed(job->turn))
        job_repair(job);
    if (job->vm->disk_stalled)
        return vm_retry_disk(job->vm, error);
    return job_upgrade_agent(job, error) && job_answer_bell(job, error);
}

/* Beginning a job is what deals with a process that has ended. Each chore has a thread, since it
 * may wait for a guest that hangs. */
static void do_chore(void *vm_id, void *data)
{
    g_autofree char *id = vm_id;
    g_autoptr(GError) error = NULL;
    g_autoptr(Task) task = task_new(NULL, NULL);
    g_autoptr(Job) job = job_begin_chore(data, id, &error);
    if (!(job && attend(job, task, &error)) && engine_has_entry(data, id))
        g_warning("%s", error->message);
}

void engine_attend_id(Engine *engine, const char *vm_id)
{
    LOCK_SCOPE(&engine->lock);
    if (engine->chores)
        g_thread_pool_push(engine->chores, g_strdup(vm_id), NULL);
}

void engine_attend_vm(Engine *engine, Vm *vm)
{
    engine_attend_id(engine, vm->id);
}

static void on_vm_event(Vm *vm, void *engine)
{
    engine_attend_vm(engine, vm);
}

Vm *engine_add_vm(Engine *engine, const VmSpec *spec, GError **error)
{
    Vm *vm = vm_new(engine->platform, spec, on_vm_event, engine, error);
    if (!vm)
        return NULL;
    LOCK_SCOPE(&engine->lock);
    g_hash_table_insert(engine->vms, vm->id, vm);
    return vm;
}

bool engine_has_entry(Engine *engine, const char *id)
{
    g_autoptr(Entry) entry = catalog_get(engine->catalog, id);
    return entry != NULL;
}

Vm *engine_get_vm(Engine *engine, const char *id)
{
    LOCK_SCOPE(&engine->lock);
    return g_hash_table_lookup(engine->vms, id);
}

void engine_discard_vm(Engine *engine, Vm *vm)
{
    pthread_mutex_lock(&engine->lock);
    g_hash_table_steal(engine->vms, vm->id);
    pthread_mutex_unlock(&engine->lock);
    vm_discard(vm);
}

GHashTable *engine_list_mapped_images(Engine *engine)
{
    GHashTable *images = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    LOCK_SCOPE(&engine->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, engine->vms);
    for (void *id, *vm; g_hash_table_iter_next(&iterator, &id, &vm);) {
        Tree image = vm_mapped_image(vm);
        if (image.size_bytes > 0)
            g_hash_table_insert(images, g_strdup(id), g_memdup2(&image, sizeof image));
    }
    return images;
}

void engine_prepare_process(void)
{
    /* Only libvirt's errors are worth logging: it warns of our QEMU options at every start. */
    g_setenv("LIBVIRT_DEBUG", "error", false);

    /* libvirt fails on a folder that `su` left from another user, or that a logout removed. */
    const char *session_folder = g_getenv("XDG_RUNTIME_DIR");
    if (session_folder && access(session_folder, W_OK) < 0)
        g_unsetenv("XDG_RUNTIME_DIR");

    /* Each VM takes about ten descriptors. */
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, MAX_OPEN_FILES));
    setrlimit(RLIMIT_NOFILE, &limit);
}

Engine *engine_open(const char *home, GMainContext *loop, GError **error)
{
    Platform *platform =
        engine_check_descriptors(0, error) ? platform_open(home, loop, error) : NULL;
    if (!platform)
        return NULL;
    Catalog *catalog = catalog_open(platform->store, error);
    if (!catalog) {
        platform_close(platform, true);
        return NULL;
    }

    Engine *engine = g_new(Engine, 1);
    *engine = (Engine){
        .reaper = process_reap_orphans(loop),
        .platform = platform,
        .catalog = catalog,
        .turns = turns_new(),
        .holds = holds_new(catalog),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .vms = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)vm_free),
        .chores = g_thread_pool_new(do_chore, engine, -1, false, NULL),
    };
    past_revocations_apply(catalog, platform->audit);
    engine->mover = mover_new(engine);
    engine->timers = timers_new(engine);
    engine->janitor = janitor_new(engine);
    if (!engine_recover(engine, error)) {
        engine_close(engine);
        return NULL;
    }
    engine->revival = revival_start(engine);
    timers_wake(engine->timers);
    janitor_start(engine->janitor);
    engine->patrol = patrol_new(engine);
    return engine;
}

HomeState engine_home_state(Engine *engine)
{
    return home_folder_state(engine->platform->home_folder);
}

char *engine_locate_home(Engine *engine)
{
    return home_folder_locate(engine->platform->home_folder);
}

static void halt_for_lost_home(void *id, void *vm, void *unused)
{
    vm_halt(vm, "its home was deleted");
}

void engine_close(Engine *engine)
{
    engine_refuse_starts(engine);
    pthread_mutex_lock(&engine->lock);
    GThreadPool *chores = g_steal_pointer(&engine->chores);
    pthread_mutex_unlock(&engine->lock);
    g_clear_pointer(&engine->patrol, patrol_free);
    timers_free(engine->timers);
    janitor_free(engine->janitor);
    turns_drain(engine->turns, CLOSE_GRACE_MS);
    g_thread_pool_free(chores, false, true);
    g_clear_pointer(&engine->revival, revival_free);
    mover_free(engine->mover); /* a wake that was under way may have planned a move */

    bool is_deleted = engine_home_state(engine) == HOME_DELETED;
    if (is_deleted)
        g_hash_table_foreach(engine->vms, halt_for_lost_home, NULL);
    bool vms_running = !is_deleted && engine_status(engine).running_vms > 0;
    g_hash_table_unref(engine->vms);
    holds_free(engine->holds);
    catalog_free(engine->catalog);
    platform_close(engine->platform, vms_running);
    turns_free(engine->turns);
    g_source_destroy(engine->reaper);
    g_source_unref(engine->reaper);
    g_free(engine);
}

GPtrArray *engine_list(Engine *engine, Kind kinds, GHashTable *labels)
{
    g_autoptr(GPtrArray) all = catalog_list(engine->catalog, kinds);
    GPtrArray *matching = entry_array_new();
    for (size_t i = 0; i < all->len; i++)
        if (labels_match(labels, all->pdata[i]))
            g_ptr_array_add(matching, (void *)entry_ref(all->pdata[i]));
    return matching;
}

Entry *engine_inspect(Engine *engine, const char *reference, GError **error)
{
    return catalog_resolve(engine->catalog, reference, KIND_ANY, error);
}

Vault *engine_vault(Engine *engine)
{
    return engine->platform->vault;
}

Audit *engine_audit(Engine *engine)
{
    return engine->platform->audit;
}

EngineStatus engine_status(Engine *engine)
{
    EngineStatus status = {.accelerator = engine->accelerator};
    g_autoptr(GPtrArray) vms = catalog_list(engine->catalog, KIND_VM);
    for (size_t i = 0; i < vms->len; i++)
        status.running_vms += ((Entry *)vms->pdata[i])->vm->state == RECORD__STATE__STATE_RUNNING;
    store_bytes_in_use(engine->platform->store, &status.store_bytes, NULL);
    return status;
}
