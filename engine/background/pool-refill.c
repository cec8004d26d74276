#include "engine/background/background.h"
#include "engine/operations/pools/pools.h"

enum {
    /* So that a VM which was just taken has the cores for its first commands. */
    REFILL_DELAY_US = 500 * 1000,
    CHECK_PERIOD_US = 5 * G_USEC_PER_SEC,
    /* For a pool that could not be filled. */
    RETRY_PERIOD_US = 30 * G_USEC_PER_SEC,
};

static int64_t refill(const Work *work)
{
    PoolRefill *state = work->data;
    int64_t now_us = g_get_monotonic_time();
    bool retry = now_us >= state->retry_after_us;
    if (retry)
        state->retry_after_us = now_us + RETRY_PERIOD_US;
    return engine_tend_pools(work->engine, retry, work->task) ? 0 : TIME_NEVER;
}

/* A piece of work of its own, since one that waits for its period could not be brought forward. */
static int64_t check(const Work *work)
{
    pool_refill_request(work->data, work->scheduler);
    return CHECK_PERIOD_US;
}

void pool_refill_start(PoolRefill *state, Scheduler *scheduler)
{
    scheduler_add(scheduler, check, NULL, state, 0);
}

void pool_refill_request(PoolRefill *state, Scheduler *scheduler)
{
    scheduler_add(scheduler, refill, NULL, state, REFILL_DELAY_US);
}
