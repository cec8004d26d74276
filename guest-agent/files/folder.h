/* Making folders. Failures leave errno set. */
#pragma once

#include "guest-agent/core/user.h"
#include "guest-agent/files/place.h"

enum {
    FOLDER_MODE = 0755,
};

/* Gives the mode whatever the umask, and an inherited set-group-id bit. A symlink to a folder
 * counts as one that exists. */
bool folder_make(const Place *place, mode_t mode, bool may_exist);

/* Makes what is missing of `path`, for `owner` unless that is NULL. */
bool folder_make_all(Path path, const User *owner);
