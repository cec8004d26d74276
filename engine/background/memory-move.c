#include "engine/background/memory-move.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/scope.h"
#include "engine/core/job.h"
#include "engine/vm/pause.h"

enum {
    /* Even an idle guest soon writes this much to a fresh image. */
    UNAVOIDABLE_PAGES = (12 << 20) / PAGE_BYTES,
    /* A VM that is far from its image moves at once, and one that is near it, after some captures.
     */
    MAX_WASTED_PAGES = (32 << 20) / PAGE_BYTES,
};

typedef struct {
    Tree from, to;
    Pin *pin;
} Move;

static void move_free(Move *move)
{
    pin_free(move->pin);
    g_free(move);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Move, move_free)

struct Mover {
    Engine *engine;
    GThreadPool *worker; /* takes the ids of VMs */

    pthread_mutex_t lock;
    GHashTable *planned; /* id -> its latest Move */
    Task *task;          /* of the move under way; only the worker changes it */
    bool closing;
};

/* Whoever seizes a VM cancels its move, so each has a task of its own. */
static Move *take_plan(Mover *mover, const char *id)
{
    LOCK_SCOPE(&mover->lock);
    if (mover->closing)
        return NULL;
    task_free(mover->task);
    mover->task = task_new(NULL, NULL);
    void *key = NULL, *move = NULL;
    g_hash_table_steal_extended(mover->planned, id, &key, &move);
    g_free(key);
    return move;
}

/* Since the plan, the VM may have been suspended, rolled back or moved. */
static Job *begin_if_due(Mover *mover, const char *id, const Move *move)
{
    g_autoptr(Job) job = job_take(mover->engine, id, mover->task, NULL);
    Run *run = job && job->vm->ready && !job->vm->disk_stalled ? job->vm->run : NULL;
    bool due =
        run && run->wasted_pages > MAX_WASTED_PAGES && tree_equal(ram_image(run->ram), &move->from);
    return due ? g_steal_pointer(&job) : NULL;
}

static bool move_vm(Vm *vm, const MemoryImage *image, const TreeDiff *between, GError **error)
{
    disk_flush(vm->disk, NULL); /* so that the pause need not */
    /* If the agent's socket closed, QEMU would tell the guest, paused or not. */
    bool moved = vm_pause(vm, error) && fault_check("move.paused", error) &&
                 ram_move(vm->run->ram, image, between, vm->run->agent_fd, error);
    fault_point("move.mapped");
    vm->run->wasted_pages = 0;
    return vm_unpause(vm, moved ? error : NULL) && moved;
}

static bool carry_out(Mover *mover, const char *id, const Move *move, GError **error)
{
    g_autoptr(Job) job = begin_if_due(mover, id, move);
    if (!job)
        return true;
    g_clear_pointer(&job, job_end);
    if (!fault_check("move.begin", error))
        return false;

    Platform *platform = mover->engine->platform;
    g_autoptr(MemoryImage) image =
        memory_cache_get(platform->memory_cache, &move->to, 0, mover->task, error);
    g_autoptr(TreeDiff) between =
        image ? tree_diff(platform->store, &move->from, &move->to, SIZE_MAX, error) : NULL;
    if (!between)
        return false;
    job = begin_if_due(mover, id, move);
    return !job || move_vm(job->vm, image, between, error);
}

static void work(void *vm_id, void *data)
{
    Mover *mover = data;
    g_autofree char *id = vm_id;
    lull_await(mover->engine->platform->lull);
    g_autoptr(Move) move = take_plan(mover, id);
    g_autoptr(GError) error = NULL;
    if (move && !carry_out(mover, id, move, &error) && task_check(mover->task, NULL))
        g_warning("cannot move VM %s onto a fresh memory image: %s", id, error->message);
}

Mover *mover_new(Engine *engine)
{
    Mover *mover = g_new(Mover, 1);
    *mover = (Mover){
        .engine = engine,
        .task = task_new(NULL, NULL),
        .worker = g_thread_pool_new(work, mover, 1, false, NULL),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .planned =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)move_free),
    };
    return mover;
}

void mover_free(Mover *mover)
{
    pthread_mutex_lock(&mover->lock);
    mover->closing = true;
    task_cancel(mover->task);
    pthread_mutex_unlock(&mover->lock);
    g_thread_pool_free(mover->worker, false, true);
    g_hash_table_unref(mover->planned);
    task_free(mover->task);
    g_free(mover);
}

void mover_note_copy(Mover *mover, Vm *vm, const Tree *memory, size_t copied_pages)
{
    Run *run = vm->run;
    if (copied_pages <= UNAVOIDABLE_PAGES)
        return;
    run->wasted_pages += copied_pages - UNAVOIDABLE_PAGES;
    if (run->wasted_pages <= MAX_WASTED_PAGES)
        return;

    Tree trees[] = {*ram_image(run->ram), *memory};
    Move move = {trees[0], trees[1], pin_new(mover->engine->platform->store, trees, 2)};
    LOCK_SCOPE(&mover->lock);
    if (g_hash_table_insert(mover->planned, g_strdup(vm->id), g_memdup2(&move, sizeof move)))
        g_thread_pool_push(mover->worker, g_strdup(vm->id), NULL);
}
