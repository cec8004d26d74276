#include "engine/host/workers.h"

#include "cow-store/base/scope.h"

struct Workers {
    GThreadPool *threads;
    WorkerFunc work;
    void *data;

    pthread_mutex_t mutex;
    size_t next_index;
    GError *error;
};

static void work_once(void *item, void *data)
{
    Workers *workers = data;
    LOCK_SCOPE(&workers->mutex);
    if (workers->error)
        return;
    size_t index = workers->next_index++;
    pthread_mutex_unlock(&workers->mutex);
    g_autoptr(GError) error = NULL;
    bool succeeded = workers->work(index, workers->data, &error);
    pthread_mutex_lock(&workers->mutex);
    if (!succeeded && !workers->error)
        workers->error = g_steal_pointer(&error);
}

Workers *workers_start(size_t count, size_t thread_count, WorkerFunc work, void *data)
{
    Workers *workers = g_new(Workers, 1);
    *workers = (Workers){.work = work, .data = data, .mutex = PTHREAD_MUTEX_INITIALIZER};
    workers->threads = g_thread_pool_new(work_once, workers, (int)thread_count, false, NULL);
    for (size_t i = 0; i < count; i++)
        g_thread_pool_push(workers->threads, workers, NULL);
    return workers;
}

static bool join(Workers *workers, bool drops_rest, GError **error)
{
    g_thread_pool_free(workers->threads, drops_rest, true);
    GError *first = workers->error;
    g_free(workers);
    if (first)
        g_propagate_error(error, first);
    return !first;
}

bool workers_finish(Workers *workers, GError **error)
{
    return join(workers, false, error);
}

void workers_abort(Workers *workers)
{
    join(workers, true, NULL);
}
