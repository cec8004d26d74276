#include "engine/link/reply.h"

#include "cow-store/base/text.h"
#include "guest-agent/wire/agent.pb-c.h"

enum {
    STATUS_TEXT_MAX = 1024,
};

static void message_clean(ProtobufCMessage *message);

static void field_clean(const ProtobufCFieldDescriptor *field, void **value)
{
    if (!*value)
        return;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        message_clean(*value);
    } else if (!g_utf8_validate(*value, -1, NULL)) {
        g_autofree char *invalid = *value;
        *value = g_utf8_make_valid(invalid, -1);
    }
}

/* No reply's type contains itself, so the guest does not choose the depth. */
static void message_clean(ProtobufCMessage *message)
{
    for (; message->n_unknown_fields > 0; message->n_unknown_fields--)
        free(message->unknown_fields[message->n_unknown_fields - 1].data);

    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        void **member = G_STRUCT_MEMBER_P(message, field->offset);
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            for (size_t j = 0; j < G_STRUCT_MEMBER(size_t, message, field->quantifier_offset); j++)
                field_clean(field, (void **)*member + j);
        } else if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) ||
                   G_STRUCT_MEMBER(uint32_t, message, field->quantifier_offset) == field->id) {
            field_clean(field, member);
        }
    }
}

ProtobufCMessage *reply_unpack(const Frame *frame, const ProtobufCMessageDescriptor *type,
                               GError **error)
{
    ProtobufCMessage *message = frame_unpack(frame, type);
    if (!message) {
        fail(error, TINE_ERROR_FAILED, "the VM's agent sent a malformed %s", type->short_name);
        return NULL;
    }
    message_clean(message);
    return message;
}

static TineError error_for_code(Agent__Code code)
{
    switch (code) {
    case AGENT__CODE__CODE_INVALID:
        return TINE_ERROR_INVALID;
    case AGENT__CODE__CODE_NOT_FOUND:
        return TINE_ERROR_NOT_FOUND;
    case AGENT__CODE__CODE_EXISTS:
        return TINE_ERROR_EXISTS;
    case AGENT__CODE__CODE_WRONG_STATE:
        return TINE_ERROR_WRONG_STATE;
    case AGENT__CODE__CODE_DENIED:
        return TINE_ERROR_DENIED;
    case AGENT__CODE__CODE_EXHAUSTED:
        return TINE_ERROR_EXHAUSTED;
    case AGENT__CODE__CODE_UNSUPPORTED:
        return TINE_ERROR_UNSUPPORTED;
    case AGENT__CODE__CODE_UNAVAILABLE:
        return TINE_ERROR_UNAVAILABLE;
    case AGENT__CODE__CODE_TIMEOUT:
        return TINE_ERROR_TIMEOUT;
    default:
        return TINE_ERROR_FAILED;
    }
}

bool reply_check_status(const Frame *frame, GError **error)
{
    Agent__Status *status = (Agent__Status *)reply_unpack(frame, &agent__status__descriptor, error);
    if (!status)
        return false;
    bool succeeded = status->code == AGENT__CODE__CODE_OK;
    if (!succeeded) {
        g_autofree char *text =
            text_escape(status->message.data, MIN(status->message.len, STATUS_TEXT_MAX));
        fail(error, error_for_code(status->code), "%s",
             *text ? text : "the VM's agent failed, and gave no reason");
    }
    agent__status__free_unpacked(status, NULL);
    return succeeded;
}
