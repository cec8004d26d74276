#pragma once

#include "guest-agent/core/failure.h"

/* Brings up the loopback, then the NIC with its address and default route. */
bool network_configure(Failure *failure);
