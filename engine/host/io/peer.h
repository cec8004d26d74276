/* Who is at the other end of a Unix socket that is for its owner alone. Its mode does not keep out
 * a confined process of the same user, such as QEMU, and before Linux 7.1 neither does Landlock. */
#pragma once

#include "cow-store/base/error.h"

/* For a connection that has just been accepted. Fails with TINE_ERROR_DENIED unless it was made by
 * root, or by a process of this user that is still there and not confined. Does not block. */
bool peer_check(int fd, GError **error);
