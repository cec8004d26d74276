/* A container's programs count on finding what its build left in /run and /tmp, and an init begins
 * with both empty. These give an image that has a config both an init and those files. */
#pragma once

#include "guest-agent/core/failure.h"

/* Copies into /run what is in `folder`, the /run of the disk, which a mount now covers. */
bool leftovers_copy_run(int folder, Failure *failure);

/* Has systemd neither empty /tmp nor mount over it, unless the image's /etc says otherwise. */
bool leftovers_keep_tmp(Failure *failure);
