/* What an engine has counted since it started. Any thread may read and add, and none blocks. Start
 * with zeros. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum {
    HISTOGRAM_BOUNDS = 14
};

/* Ascending. */
extern const uint64_t histogram_bounds_us[HISTOGRAM_BOUNDS];

typedef struct {
    /* Of the times up to each bound and above the one before. The last has the rest. */
    atomic_uint_least64_t counts[HISTOGRAM_BOUNDS + 1];
    atomic_uint_least64_t sum_us;
} Histogram;

void histogram_add(Histogram *histogram, uint64_t duration_us);

typedef struct {
    Histogram pauses; /* of guests, for captures */
    atomic_uint_least64_t pool_hits;
    atomic_uint_least64_t pool_misses;
} Meters;
