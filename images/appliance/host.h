/* What libguestfs needs of the host. This part does not link to it. */
#pragma once

#include "cow-store/base/error.h"

/* Fails, naming what is missing, unless libguestfs can start here. */
bool appliance_check_host(GError **error);
