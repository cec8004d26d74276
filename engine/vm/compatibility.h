/* Whether this host can go on from a guest's memory. Blocks, and the platform must have started. */
#pragma once

#include "engine/vm/platform.h"

/* Where it cannot, this fails with TINE_ERROR_WRONG_STATE, and says why and how to get at the disk.
 */
bool compatibility_check(Platform *platform, const Record__Profile *profile, GError **error);
