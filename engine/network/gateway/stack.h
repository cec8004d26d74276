/* The far end of one of a guest's TCP connections, joined to a socket. Network thread only. */
#pragma once

#include "engine/network/gateway/context.h"
#include "engine/network/secrets/interceptor.h"

typedef struct Stack Stack;

/* If it `broke`, the guest may still think that the connection is open. It must free the stack. */
typedef void (*StackEndFunc)(bool broke, void *data);

/* Answers `syn`. Takes over `fd`, a connected stream socket. If that leads to the interceptor,
 * `shared_end` is what it shares, and must outlive the stack. `ended` is not called from in here.
 */
Stack *stack_new(GatewayContext *context, const Packet *syn, int fd, SharedEnd *shared_end,
                 StackEndFunc ended, void *data);

/* Resets the socket, unless both sides have closed. Sends nothing to the guest. */
void stack_free(Stack *stack);

/* A segment from the guest, other than a SYN or a reset. It may end the stack. */
void stack_input(Stack *stack, const Packet *segment);

/* The NIC is no longer congested. */
void stack_resume(Stack *stack);
