#pragma once

#include "guest-agent/core/stream.h"

/* Connect: relays one TCP connection to a port of the guest. */
void connect_step(Stream *stream);
