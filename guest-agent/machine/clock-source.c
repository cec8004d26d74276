#include "guest-agent/machine/clock-source.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "guest-agent/core/text-file.h"

#define CURRENT_SOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"

enum {
    /* One part in this many, which is wider than the error of either side's measurement. */
    TOLERANCE_DIVISOR = 500,
};

static int64_t kernel_read_tsc_khz(void)
{
    char text[512];
    const char *line =
        text_file_read("/proc/cpuinfo", text, sizeof text) ? strstr(text, "cpu MHz") : NULL;
    const char *colon = line ? strchr(line, ':') : NULL;
    return colon ? strtol(colon + 1, NULL, 10) * 1000 : 0;
}

void clock_source_check(uint32_t tsc_khz)
{
    static int64_t kernel_khz;
    if (kernel_khz == 0)
        kernel_khz = kernel_read_tsc_khz();
    if (llabs(kernel_khz - tsc_khz) > tsc_khz / TOLERANCE_DIVISOR &&
        !text_file_set(CURRENT_SOURCE, "acpi_pm"))
        warn("cannot change the clock source");
}
