#include "grpc-api/clients/web/request.h"

#include <jansson.h>

#include "grpc-api/transport/message.h"

static void *object_read(const ProtobufCMessageDescriptor *type, json_t *json);

static bool enum_read(const ProtobufCEnumDescriptor *type, const char *name, int *value)
{
    const ProtobufCEnumValue *found = protobuf_c_enum_descriptor_get_value_by_name(type, name);
    if (found)
        *value = found->value;
    return found != NULL;
}

/* Handles only the field types that a ViewRequest has. */
static bool value_read(const ProtobufCFieldDescriptor *field, json_t *json, void *value)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return (*(void **)value = object_read(field->descriptor, json)) != NULL;
    if (field->type == PROTOBUF_C_TYPE_ENUM && json_is_string(json))
        return enum_read(field->descriptor, json_string_value(json), value);

    bool is_number = field->type == PROTOBUF_C_TYPE_INT32 || field->type == PROTOBUF_C_TYPE_UINT32;
    if (field->type == PROTOBUF_C_TYPE_STRING && json_is_string(json))
        *(char **)value = g_strdup(json_string_value(json));
    else if (field->type == PROTOBUF_C_TYPE_BOOL && json_is_boolean(json))
        *(protobuf_c_boolean *)value = json_is_true(json);
    else if (is_number && json_is_integer(json))
        *(int32_t *)value = (int32_t)CLAMP(json_integer_value(json), INT32_MIN, INT32_MAX);
    else
        return false;
    return true;
}

static bool field_read(ProtobufCMessage *message, const char *name, json_t *json)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    if (!field)
        return false;
    uint32_t *choice = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF
                           ? G_STRUCT_MEMBER_P(message, field->quantifier_offset)
                           : NULL;
    if ((choice && *choice) || !value_read(field, json, G_STRUCT_MEMBER_P(message, field->offset)))
        return false;
    if (choice)
        *choice = field->id;
    return true;
}

static void *object_read(const ProtobufCMessageDescriptor *type, json_t *json)
{
    if (!json_is_object(json))
        return NULL;
    g_autoptr(ProtobufCMessage) message = message_new(type);
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at))
        if (!field_read(message, json_object_iter_key(at), json_object_iter_value(at)))
            return NULL;
    return g_steal_pointer(&message);
}

Tine__V1__ViewRequest *view_request_parse(const char *text, size_t size, GError **error)
{
    json_t *json = json_loadb(text, size, JSON_ALLOW_NUL, NULL);
    void *request = object_read(&tine__v1__view_request__descriptor, json);
    json_decref(json);
    if (!request)
        fail(error, TINE_ERROR_INVALID, "the view was sent input that it cannot read");
    return request;
}
