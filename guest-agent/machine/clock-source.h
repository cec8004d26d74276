#pragma once

#include <stdint.h>

/* Under TCG, the guest's TSC runs at the host's rate, and the kernel keeps time by the rate that it
 * learnt as it booted. If that is not `tsc_khz`, as on another host, this has the kernel use the
 * ACPI timer instead. Loop thread only. */
void clock_source_check(uint32_t tsc_khz);
