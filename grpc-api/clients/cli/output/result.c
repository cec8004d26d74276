#include "grpc-api/clients/cli/output/result.h"

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"

static void name_print(const ProtobufCMessage *message)
{
    if (message->descriptor == &tine__v1__resource__descriptor) {
        /* Each kind is a pointer to a message, in one union. */
        const Tine__V1__Resource *resource = (const Tine__V1__Resource *)message;
        if (resource->kind_case != TINE__V1__RESOURCE__KIND__NOT_SET)
            name_print((const ProtobufCMessage *)resource->vm);
        return;
    }
    const ProtobufCFieldDescriptor *name =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, "name");
    text_print(G_STRUCT_MEMBER(char *, message, name->offset));
}

void result_print(const Invocation *invocation, const void *message)
{
    if (invocation_has(invocation, "json"))
        json_print(message);
    else
        name_print(message);
}

void result_print_all(const Invocation *invocation, const void *messages, size_t count)
{
    if (invocation_has(invocation, "json")) {
        json_print_array(messages, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        name_print(((ProtobufCMessage *const *)messages)[i]);
}

char *age_format(int64_t unix_ms)
{
    int64_t now_ms = g_get_real_time() / 1000;
    return duration_format((uint64_t)(now_ms - CLAMP(unix_ms, 0, now_ms)));
}
