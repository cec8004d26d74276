/* Any message of tine.v1 as JSON, by its descriptor.
 *
 * This is not protobuf's own mapping. Keys keep their snake_case, 64-bit numbers stay numbers, an
 * enum is its last words in lower case, and what is absent or unspecified is null. A `pid` of 0 is
 * left out. A Resource or an Event has the fields of the object that it holds, plus `kind`. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* Free with g_free(). */
char *json_format(const ProtobufCMessage *message, bool one_line);

void json_print(const ProtobufCMessage *message);

/* `messages` is an array of pointers to messages, as a repeated field is. */
void json_print_array(const void *messages, size_t count);

/* "running" for VM_STATE_RUNNING, and "unknown" for a number from a newer engine. Never freed. */
const char *enum_word(const ProtobufCEnumDescriptor *descriptor, int number);
