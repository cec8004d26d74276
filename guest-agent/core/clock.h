#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The guest's running time, which stands still while it is paused or suspended. */
static inline int64_t clock_uptime_ms(void)
{
    return clock_read_ns(CLOCK_MONOTONIC) / 1000000;
}

static inline struct timespec timespec_from_ns(int64_t ns)
{
    return (struct timespec){ns / 1000000000, ns % 1000000000};
}

static inline void clock_sleep_ms(int64_t ms)
{
    const struct timespec duration = timespec_from_ns(ms * 1000000);
    nanosleep(&duration, NULL);
}
