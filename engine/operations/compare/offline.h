/* Looks at the disks of moments through libguestfs, in a confined process. Its appliance boots the
 * kernel of `base`, so nothing of a guest's runs. Blocks. */
#pragma once

#include "engine/core/core.h"
#include "engine/operations/compare/scene.h"

/* Fills `scenes` for one or two moments, with one start of the appliance. The caller frees those
 * that are set, even after a failure. `paths` are as for lookout_survey(). */
bool offline_survey(Engine *engine, Entry *const *moments, size_t count, const char *const *paths,
                    bool follow, Scene **scenes, Task *task, GError **error);
