#include "engine/background/health-check.h"

#include <malloc.h>
#include <signal.h>

#include "cow-store/base/scope.h"
#include "engine/engine-private.h"
#include "engine/host/deadline.h"
#include "engine/background/repair.h"

enum {
    ROUND_MS = 5000
};

struct Patrol {
    Engine *engine;
    GThread *thread;
    pthread_mutex_t lock;
    pthread_cond_t stopping;
    bool stopped;
    unsigned seen_repairs;
    char *last_failure; /* which is logged once */
};

/* libvirt's word of a QEMU's end can wait behind its work for another machine, and recording the
 * end can fail. */
static bool has_ended(const Entry *entry)
{
    return entry->vm->run && kill(entry->vm->run->pid, 0) < 0 && errno == ESRCH;
}

static void repair_platform(Patrol *patrol)
{
    g_autoptr(GError) error = NULL;
    bool repaired = platform_repair(patrol->engine->platform, &error);
    if (!repaired && g_strcmp0(error->message, patrol->last_failure) != 0)
        g_warning("%s", error->message);
    g_free(patrol->last_failure);
    patrol->last_failure = repaired ? NULL : g_strdup(error->message);
}

static void look_at_vms(Patrol *patrol)
{
    Engine *engine = patrol->engine;
    unsigned repairs = engine->platform->repairs;
    bool all =
        atomic_exchange(&engine->has_failed_repair, false) || repairs != patrol->seen_repairs;
    patrol->seen_repairs = repairs;
    g_autoptr(GPtrArray) vms = catalog_list(engine->catalog, KIND_VM);
    for (size_t i = 0; i < vms->len; i++) {
        Entry *entry = vms->pdata[i];
        if ((all && entry->vm->run) || has_ended(entry) ||
            entry_lacks_files(engine->platform, entry))
            engine_attend_id(engine, entry->id);
    }
}

static bool await_round(Patrol *patrol)
{
    struct timespec deadline = deadline_after(ROUND_MS);
    LOCK_SCOPE(&patrol->lock);
    while (!patrol->stopped)
        if (!deadline_wait(&deadline, &patrol->stopping, &patrol->lock))
            return true;
    return false;
}

static void *work(void *data)
{
    Patrol *patrol = data;
    while (await_round(patrol)) {
        repair_platform(patrol);
        look_at_vms(patrol);
        /* By itself, malloc keeps what each thread's arena has had at most. */
        lull_await(patrol->engine->platform->lull);
        malloc_trim(0);
    }
    return NULL;
}

Patrol *patrol_new(Engine *engine)
{
    Patrol *patrol = g_new(Patrol, 1);
    *patrol = (Patrol){
        .engine = engine,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .stopping = PTHREAD_COND_INITIALIZER,
    };
    patrol->thread = g_thread_new("patrol", work, patrol);
    return patrol;
}

void patrol_free(Patrol *patrol)
{
    pthread_mutex_lock(&patrol->lock);
    patrol->stopped = true;
    pthread_cond_signal(&patrol->stopping);
    pthread_mutex_unlock(&patrol->lock);
    g_thread_join(patrol->thread);
    g_free(patrol->last_failure);
    g_free(patrol);
}
