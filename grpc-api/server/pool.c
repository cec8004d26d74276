#include "grpc-api/server/pool.h"

#include <stdbool.h>

#include "cow-store/base/scope.h"

typedef struct {
    LoopFunc work;
    LoopFunc done;
    void *data;
} Work;

struct Pool {
    GMainContext *context;
    pthread_t *threads;
    unsigned thread_count;
    unsigned thread_limit;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    GQueue waiting;
    unsigned idle_count;
    bool closing;
};

/* NULL once the pool is closing and nothing waits. */
static Work *pool_take(Pool *pool)
{
    LOCK_SCOPE(&pool->mutex);
    pool->idle_count++;
    while (pool->waiting.length == 0 && !pool->closing)
        pthread_cond_wait(&pool->changed, &pool->mutex);
    pool->idle_count--;
    return g_queue_pop_head(&pool->waiting);
}

static void *pool_thread(void *data)
{
    Pool *pool = data;
    for (Work *work; (work = pool_take(pool)); g_free(work)) {
        work->work(work->data);
        loop_post(pool->context, work->done, work->data);
    }
    return NULL;
}

/* Where no more threads can be had, work waits for those that there are. */
static void pool_grow(Pool *pool)
{
    int result = pthread_create(&pool->threads[pool->thread_count], NULL, pool_thread, pool);
    if (result == 0)
        pool->thread_count++;
    else if (pool->thread_count == 0)
        g_error("cannot start a thread: %s", g_strerror(result));
}

Pool *pool_new(GMainContext *context, unsigned thread_limit)
{
    Pool *pool = g_new0(Pool, 1);
    pool->context = context;
    pool->threads = g_new(pthread_t, thread_limit);
    pool->thread_limit = thread_limit;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->changed, NULL);
    pool_grow(pool);
    return pool;
}

void pool_free(Pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    pool->closing = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->mutex);

    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->mutex);
    g_free(pool->threads);
    g_free(pool);
}

void pool_run(Pool *pool, LoopFunc work, LoopFunc done, void *data)
{
    LOCK_SCOPE(&pool->mutex);
    g_queue_push_tail(&pool->waiting, g_memdup2(&(Work){work, done, data}, sizeof(Work)));
    if (pool->waiting.length > pool->idle_count && pool->thread_count < pool->thread_limit)
        pool_grow(pool);
    pthread_cond_signal(&pool->changed);
}
