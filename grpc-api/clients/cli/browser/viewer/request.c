#include "grpc-api/clients/cli/browser/viewer/request.h"

#include "engine/operations/browser/json.h"
#include "grpc-api/transport/message.h"

static void *object_read(const ProtobufCMessageDescriptor *type, JsonNode *node);

static bool enum_read(const ProtobufCEnumDescriptor *type, const char *name, int *value)
{
    const ProtobufCEnumValue *found = protobuf_c_enum_descriptor_get_value_by_name(type, name);
    if (found)
        *value = found->value;
    return found != NULL;
}

/* Knows the types that a ViewRequest has. */
static bool value_read(const ProtobufCFieldDescriptor *field, JsonNode *node, void *value)
{
    GType given = json_node_get_value_type(node);
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return (*(void **)value = object_read(field->descriptor, node)) != NULL;
    if (field->type == PROTOBUF_C_TYPE_ENUM && given == G_TYPE_STRING)
        return enum_read(field->descriptor, json_node_get_string(node), value);

    bool is_number = field->type == PROTOBUF_C_TYPE_INT32 || field->type == PROTOBUF_C_TYPE_UINT32;
    if (field->type == PROTOBUF_C_TYPE_STRING && given == G_TYPE_STRING)
        *(char **)value = json_node_dup_string(node);
    else if (field->type == PROTOBUF_C_TYPE_BOOL && given == G_TYPE_BOOLEAN)
        *(protobuf_c_boolean *)value = json_node_get_boolean(node);
    else if (is_number && given == G_TYPE_INT64)
        *(int32_t *)value = (int32_t)CLAMP(json_node_get_int(node), INT32_MIN, INT32_MAX);
    else
        return false;
    return true;
}

static bool field_read(ProtobufCMessage *message, const char *name, JsonNode *node)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    if (!field)
        return false;
    uint32_t *choice = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF
                           ? G_STRUCT_MEMBER_P(message, field->quantifier_offset)
                           : NULL;
    if ((choice && *choice) || !value_read(field, node, G_STRUCT_MEMBER_P(message, field->offset)))
        return false;
    if (choice)
        *choice = field->id;
    return true;
}

static void *object_read(const ProtobufCMessageDescriptor *type, JsonNode *node)
{
    if (!JSON_NODE_HOLDS_OBJECT(node))
        return NULL;
    g_autoptr(ProtobufCMessage) message = message_new(type);
    JsonObjectIter members;
    json_object_iter_init(&members, json_node_get_object(node));
    const char *name;
    for (JsonNode *member; json_object_iter_next(&members, &name, &member);)
        if (!field_read(message, name, member))
            return NULL;
    return g_steal_pointer(&message);
}

Tine__V1__ViewRequest *view_request_parse(const char *text, size_t size, GError **error)
{
    g_autofree char *copy = g_memdup2(text, size);
    g_autoptr(JsonNode) node = guest_json_parse(copy, size, NULL);
    void *request = node ? object_read(&tine__v1__view_request__descriptor, node) : NULL;
    if (!request)
        fail(error, TINE_ERROR_INVALID, "the view was sent input that it cannot read");
    return request;
}
