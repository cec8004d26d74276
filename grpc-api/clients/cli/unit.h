/* Starting an engine through systemd, for a home that tine.service serves. An engine that the
 * command started itself would belong to the caller's session, and so would its VMs. */
#pragma once

#include "cow-store/base/error.h"

typedef enum {
    UNIT_STARTED,
    UNIT_UNAVAILABLE, /* none serves this home, or it failed; start an engine some other way */
    UNIT_STOPPING,    /* an engine would now resume VMs, only for the shutdown to kill them */
} UnitOutcome;

/* Blocks until the engine is ready. */
UnitOutcome unit_start(const char *home);
