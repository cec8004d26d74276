/* Joins a call to stdin, stdout and stderr, with backpressure each way and neither way waiting for
 * the other. The descriptors are shared with other processes, so their flags are left alone. */
#pragma once

#include "grpc-api/clients/common/rpc/rpc.h"

typedef struct Relay Relay;

/* Sends what stdin gave. Its end is one last call with no bytes. */
typedef void (*RelayInputFunc)(ProtobufCBinaryData bytes, void *data);

/* `rpc` must outlive the relay, which aborts it if a stream fails. */
Relay *relay_new(Rpc *rpc);

/* Waits for the call to end and for all output to be written. */
bool relay_finish(Relay *relay, GError **error);

void relay_free(Relay *relay);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Relay, relay_free)

/* Reads stdin whenever the call has room. `input` gets the Rpc's `data`. */
void relay_read(Relay *relay, RelayInputFunc input);

/* For the Rpc's `drained`. */
void relay_resume_reading(Relay *relay);

/* Queues a copy for `fd`. Writes keep their order, also between descriptors. */
void relay_write(Relay *relay, int fd, const void *data, size_t size);
