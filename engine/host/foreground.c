#include "engine/host/foreground.h"

#include <stdatomic.h>

enum {
    /* Long enough for the client of one operation to have sent the next. */
    LULL_US = 50 * 1000,
    MAX_WAIT_US = 2 * G_USEC_PER_SEC,
};

struct Lull {
    atomic_uint rushes;
    _Atomic int64_t ended_us;
};

Lull *lull_new(void)
{
    return g_new0(Lull, 1);
}

void lull_free(Lull *lull)
{
    g_free(lull);
}

Rush *rush_begin(Lull *lull)
{
    lull->rushes++;
    return lull;
}

void rush_end(Rush *rush)
{
    rush->ended_us = g_get_monotonic_time();
    rush->rushes--;
}

void lull_await(Lull *lull)
{
    int64_t deadline_us = g_get_monotonic_time() + MAX_WAIT_US;
    for (int64_t now_us; (now_us = g_get_monotonic_time()) < deadline_us; g_usleep(LULL_US / 2))
        if (lull->rushes == 0 && now_us - lull->ended_us >= LULL_US)
            return;
}
