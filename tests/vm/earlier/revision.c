/* Linked into the agent, this makes it answer as one from an earlier release does. */
#include "guest-agent/wire/agent.pb-c.h"
#include "guest-agent/wire/outbox.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
typeof(outbox_send_handshake) __real_outbox_send_handshake, __wrap_outbox_send_handshake;

void __wrap_outbox_send_handshake(Outbox *outbox, FrameType type, const ProtobufCMessage *message)
{
    if (type == FRAME_WELCOME)
        ((Agent__Welcome *)message)->revision = 0;
    __real_outbox_send_handshake(outbox, type, message);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
