/* What an engine has counted since it started. Any thread may read and add. */
#pragma once

#include "engine/host/histogram.h"

typedef struct {
    Histogram pauses; /* of guests, for captures */
    atomic_uint_least64_t pool_hits;
    atomic_uint_least64_t pool_misses;
} Meters;
