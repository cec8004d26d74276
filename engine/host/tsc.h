#pragma once

#include <stdint.h>

/* The rate of the host's time stamp counter, which is also that of a guest's under TCG. Any thread
 * may call. The first call blocks for 10 ms. */
uint32_t host_tsc_khz(void);
