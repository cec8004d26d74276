#include "engine/patrol.h"

#include <malloc.h>
#include <signal.h>

#include "cow-store/base/scope.h"
#include "engine/engine-private.h"
#include "engine/host/deadline.h"

enum {
    ROUND_MS = 5000
};

struct Patrol {
    Engine *engine;
    GThread *thread;
    pthread_mutex_t lock;
    pthread_cond_t stopping;
    bool stopped;
};

/* libvirt's word of a QEMU's end can wait behind its work for another machine, and recording the
 * end can fail. */
static void find_unrecorded_ends(Engine *engine)
{
    g_autoptr(GPtrArray) vms = catalog_list(engine->catalog, KIND_VM);
    for (size_t i = 0; i < vms->len; i++) {
        Entry *entry = vms->pdata[i];
        if (entry->vm->run && kill(entry->vm->run->pid, 0) < 0 && errno == ESRCH)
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
        find_unrecorded_ends(patrol->engine);
        /* By itself, malloc keeps what each thread's arena has had at most. */
        lull_await(patrol->engine->platform->lull);
        malloc_trim(0);
    }
    return NULL;
}

Patrol *patrol_new(Engine *engine)
{
    Patrol *patrol = g_new(Patrol, 1);
    *patrol = (Patrol){engine, NULL, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false};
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
    g_free(patrol);
}
