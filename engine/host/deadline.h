/* Waiting on a condition variable, by the monotonic clock. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <pthread.h>
#include <stdbool.h>

static inline struct timespec deadline_after(unsigned timeout_ms)
{
    int64_t us = g_get_monotonic_time() + (int64_t)timeout_ms * 1000;
    return (struct timespec){us / G_USEC_PER_SEC, us % G_USEC_PER_SEC * 1000};
}

/* False once the deadline has passed. */
static inline bool deadline_wait(const struct timespec *deadline, pthread_cond_t *condition,
                                 pthread_mutex_t *mutex)
{
    return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, deadline) != ETIMEDOUT;
}
