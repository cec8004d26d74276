/* Protobuf messages on the heap. No I/O. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "cow-store/base/error.h"

/* Every string in the result is UTF-8 and whole. protobuf-c alone checks neither, and would let a
 * NUL cut a name or an argument short. */
ProtobufCMessage *message_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                                 size_t size, GError **error);

/* A message with every field at its default. It owns what is put in it, which must be from
 * g_malloc(). */
void *message_new(const ProtobufCMessageDescriptor *type);
void *message_copy(const ProtobufCMessage *message);

/* Frees what these three return. NULL is fine. */
void message_free(ProtobufCMessage *message);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProtobufCMessage, message_free)
