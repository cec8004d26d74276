#include "grpc-api/transport/message.h"

typedef struct {
    const uint8_t *next;
    const uint8_t *end;
} Cursor;

static uint64_t cursor_take_varint(Cursor *cursor)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && cursor->next < cursor->end; shift += 7) {
        uint8_t byte = *cursor->next++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}

/* Steps over a field's value, and returns its bytes, of which a varint has none. */
static Cursor cursor_take_value(Cursor *cursor, ProtobufCWireType wire_type)
{
    uint64_t size = 0;
    if (wire_type == PROTOBUF_C_WIRE_TYPE_VARINT)
        cursor_take_varint(cursor);
    else if (wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        size = cursor_take_varint(cursor);
    else
        size = wire_type == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 4;

    const uint8_t *start = cursor->next;
    cursor->next += MIN(size, (uint64_t)(cursor->end - start));
    return (Cursor){start, cursor->next};
}

static bool malformed(const ProtobufCMessageDescriptor *type, GError **error)
{
    return fail(error, TINE_ERROR_FAILED, "the message is not a valid %s", type->name);
}

/* Reads the packed form, since only that still knows how long each string was. */
static bool fields_check(const ProtobufCMessageDescriptor *type, Cursor cursor, GError **error)
{
    while (cursor.next < cursor.end) {
        uint64_t key = cursor_take_varint(&cursor);
        Cursor value = cursor_take_value(&cursor, key & 7);
        /* protobuf-c lets a padded zero through, and could not unpack a copy. */
        if (key >> 3 == 0)
            return malformed(type, error);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)(key >> 3));
        if (!field)
            continue;
        if (field->type == PROTOBUF_C_TYPE_MESSAGE &&
            !fields_check(field->descriptor, value, error))
            return false;
        if (field->type == PROTOBUF_C_TYPE_STRING &&
            !g_utf8_validate_len((const char *)value.next, value.end - value.next, NULL))
            return fail(error, TINE_ERROR_INVALID, "%s.%s must be UTF-8 text without NUL bytes",
                        type->name, field->name);
    }
    return true;
}

ProtobufCMessage *message_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                                 size_t size, GError **error)
{
    g_autoptr(ProtobufCMessage) message = protobuf_c_message_unpack(type, NULL, size, bytes);
    if (!message) {
        malformed(type, error);
        return NULL;
    }
    if (!fields_check(type, (Cursor){bytes, bytes + size}, error))
        return NULL;
    return g_steal_pointer(&message);
}

void *message_new(const ProtobufCMessageDescriptor *type)
{
    void *message = g_malloc(type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

void *message_copy(const ProtobufCMessage *message)
{
    g_autofree uint8_t *bytes = g_malloc(protobuf_c_message_get_packed_size(message) + 1);
    size_t size = protobuf_c_message_pack(message, bytes);
    return protobuf_c_message_unpack(message->descriptor, NULL, size, bytes);
}

void message_free(ProtobufCMessage *message)
{
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
}
