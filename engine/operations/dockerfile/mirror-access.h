/* Opening the host's apt mirrors to a build. Blocks on look-ups. */
#pragma once

#include "cow-store/base/task.h"
#include "engine/network/policy.h"

/* `asked`, with rules for the mirrors. Sets `*apt_settings` to an apt.conf that the guest needs to
 * reach them, or to NULL; free that with g_free(). */
Policy *mirror_access_open(const Record__Policy *asked, char **apt_settings, Task *task,
                           GError **error);
