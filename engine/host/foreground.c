#include "engine/host/foreground.h"

#include "cow-store/base/scope.h"

enum {
    /* Long enough for the client of one operation to have sent the next. */
    IDLE_US = 50 * 1000,
    MAX_WAIT_US = 2 * G_USEC_PER_SEC,
};

struct Foreground {
    pthread_mutex_t mutex;
    Condition emptied;
    unsigned count;
    int64_t left_us;
};

Foreground *foreground_new(void)
{
    return g_memdup2(&(Foreground){.mutex = PTHREAD_MUTEX_INITIALIZER}, sizeof(Foreground));
}

void foreground_free(Foreground *foreground)
{
    g_free(foreground);
}

Foreground *foreground_enter(Foreground *foreground)
{
    LOCK_SCOPE(&foreground->mutex);
    foreground->count++;
    return foreground;
}

void foreground_leave(Foreground *foreground)
{
    LOCK_SCOPE(&foreground->mutex);
    foreground->left_us = g_get_monotonic_time();
    if (--foreground->count == 0)
        condition_broadcast(&foreground->emptied);
}

void foreground_await_idle(Foreground *foreground, Task *task)
{
    int64_t limit_us = g_get_monotonic_time() + MAX_WAIT_US;
    LOCK_SCOPE(&foreground->mutex);
    while (task_check(task, NULL)) {
        int64_t idle_us = foreground->count > 0 ? TIME_NEVER : foreground->left_us + IDLE_US;
        if (g_get_monotonic_time() >= MIN(idle_us, limit_us))
            return;
        condition_wait(&foreground->emptied, &foreground->mutex, task, MIN(idle_us, limit_us));
    }
}
