#include "engine/host/meters.h"

const uint64_t histogram_bounds_us[HISTOGRAM_BOUNDS] = {
    1000,   5000,    10000,   25000,   50000,    100000,   250000,
    500000, 1000000, 2500000, 5000000, 15000000, 60000000, 600000000,
};

void histogram_add(Histogram *histogram, uint64_t duration_us)
{
    unsigned bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && duration_us > histogram_bounds_us[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_us += duration_us;
}
