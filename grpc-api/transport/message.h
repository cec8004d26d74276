/* Protobuf messages that come from outside. No I/O. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "cow-store/base/error.h"

/* Every string in the result is UTF-8 and whole. protobuf-c alone checks neither, and would let a
 * NUL cut a name or an argument short. */
ProtobufCMessage *message_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                                 size_t size, GError **error);

/* Frees a message that was unpacked. NULL is fine. */
void message_free(ProtobufCMessage *message);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProtobufCMessage, message_free)
