#include "cow-store/store/parallel.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    MAX_THREADS = 64
};

typedef struct {
    size_t count;
    size_t stride;
    ParallelFunc function;
    void *data;
    atomic_size_t next;
    atomic_bool failed;
    GError *error; /* belongs to the thread that set `failed` */
} Loop;

static void *loop_run(void *data)
{
    Loop *loop = data;
    while (!loop->failed) {
        size_t first = atomic_fetch_add(&loop->next, loop->stride);
        if (first >= loop->count)
            break;
        g_autoptr(GError) error = NULL;
        size_t end = MIN(first + loop->stride, loop->count);
        if (!loop->function(first, end, loop->data, &error) &&
            !atomic_exchange(&loop->failed, true))
            loop->error = g_steal_pointer(&error);
    }
    return NULL;
}

bool parallel_for(size_t count, size_t stride, ParallelFunc function, void *data, GError **error)
{
    Loop loop = {.count = count, .stride = stride, .function = function, .data = data};
    size_t wanted = (count + stride - 1) / stride;
    if (wanted > 1) {
        size_t cores = g_get_num_processors();
        wanted = MIN(wanted, MIN(cores, MAX_THREADS));
    }

    /* Where a thread cannot be had, the others do its share. */
    pthread_t threads[MAX_THREADS];
    size_t started = 0;
    while (started + 1 < wanted && pthread_create(&threads[started], NULL, loop_run, &loop) == 0)
        started++;
    loop_run(&loop);
    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);

    if (loop.failed)
        g_propagate_error(error, loop.error);
    return !loop.failed;
}
