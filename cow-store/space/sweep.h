/* One transaction of a collection: some frames go, and their marked objects move to new ones. */
#pragma once

#include "cow-store/space/survey.h"

/* `numbers` (uint64_t) are condemned, and their marks are final. A frame stays if it has nothing
 * dead, or if damage leaves any doubt about it. Adds to `collected`. */
bool survey_sweep(Survey *survey, const GArray *numbers, Collected *collected, GError **error);
