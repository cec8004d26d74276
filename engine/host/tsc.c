#include "engine/host/tsc.h"

#include <glib.h>
#include <time.h>
#include <x86gprintrin.h>

enum {
    MEASURE_US = 10 * 1000,
    TRIES = 100,
};

typedef struct {
    uint64_t ticks;
    int64_t ns;
} Sample;

/* The try that took the least time is one that the scheduler did not interrupt. */
static Sample sample_take(void)
{
    Sample best = {0};
    uint64_t least_ticks = UINT64_MAX;
    for (int i = 0; i < TRIES; i++) {
        struct timespec now;
        uint64_t before = __rdtsc();
        clock_gettime(CLOCK_MONOTONIC_RAW, &now);
        uint64_t ticks = __rdtsc() - before;
        if (ticks < least_ticks) {
            least_ticks = ticks;
            best = (Sample){before + ticks / 2, now.tv_sec * INT64_C(1000000000) + now.tv_nsec};
        }
    }
    return best;
}

uint32_t host_tsc_khz(void)
{
    static gsize khz;
    if (g_once_init_enter(&khz)) {
        Sample first = sample_take();
        g_usleep(MEASURE_US);
        Sample last = sample_take();
        g_once_init_leave(&khz, (last.ticks - first.ticks) * 1000000 / (last.ns - first.ns));
    }
    return (uint32_t)khz;
}
