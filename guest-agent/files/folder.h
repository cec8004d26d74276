/* Making folders. Failures leave errno set. */
#pragma once

#include "guest-agent/files/ownership.h"
#include "guest-agent/files/place.h"

enum {
    FOLDER_MODE = 0755,
};

/* Gives the mode whatever the umask, and an inherited set-group-id bit. A symlink to a folder
 * counts as one that exists. `owner` may be NULL, for the agent's own user. */
bool folder_make(const Place *place, mode_t mode, const Owner *owner, bool may_exist);

/* Makes what is missing of `path` in that way. */
bool folder_make_all(Path path, const Owner *owner);
