/* Gives a guest that is restored from a snapshot random numbers of its own. Loop thread only. */
#pragma once

#include "guest-agent/core/failure.h"
#include "guest-agent/wire/agent.pb-c.h"

/* Reseeds the kernel with `entropy`, and makes each process that uses BoringSSL reseed from the
 * kernel before its next draw. */
bool random_renew(ProtobufCBinaryData entropy, Failure *failure);

/* Looks for such processes in a few seconds. This only leaves random_renew() less to do. */
void random_scan_later(void);
