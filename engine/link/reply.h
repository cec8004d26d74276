/* What a guest says, made safe to pass on. */
#pragma once

#include "cow-store/base/error.h"
#include "guest-agent/wire/frame.h"

/* A message of `type` whose strings are valid UTF-8, and that has no fields but those of `type`.
 * Free it with protobuf_c_message_free_unpacked(). */
ProtobufCMessage *reply_unpack(const Frame *frame, const ProtobufCMessageDescriptor *type,
                               GError **error);

/* Turns the status in a FRAME_END into an error, unless it is success. */
bool reply_check_status(const Frame *frame, GError **error);
