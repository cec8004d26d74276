/* The Connect request: relays one TCP connection to a port of the guest. */
#pragma once

#include "guest-agent/core/stream.h"

void connect_step(Stream *stream);
