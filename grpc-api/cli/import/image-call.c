#include "grpc-api/cli/import/image-call.h"

#include <string.h>

#include "grpc-api/cli/output/progress.h"
#include "grpc-api/cli/verbs/result.h"

enum {
    CHUNK_BYTES = 128 * 1024
};

struct ImageCall {
    Rpc rpc;
    const ProtobufCMessageDescriptor *request_type;
    ImageEventFunc show;
    void *data;
    Progress *progress; /* of the input, and then of the engine's work */
    uint64_t sent_bytes;
    uint64_t expected_bytes;
    ProtobufCMessage *image;
};

static bool on_event(const void *response, void *data, GError **error)
{
    const Tine__V1__ImageEvent *event = response;
    ImageCall *call = data;
    if (event->event_case == TINE__V1__IMAGE_EVENT__EVENT_PROGRESS) {
        if (!call->progress)
            call->progress = progress_new(PROGRESS_STEPS);
        progress_update(call->progress, event->progress->step, event->progress->done,
                        event->progress->total);
        return true;
    }
    g_clear_pointer(&call->progress, progress_free);
    if (event->event_case == TINE__V1__IMAGE_EVENT__EVENT_IMAGE) {
        message_free(call->image);
        call->image = message_copy(&event->image->base);
    } else if (call->show) {
        call->show(event, call->data);
    }
    return true;
}

ImageCall *image_call_open(const char *method, const ProtobufCMessage *request, ImageEventFunc show,
                           void *data, GError **error)
{
    g_autoptr(ImageCall) call = g_new(ImageCall, 1);
    *call = (ImageCall){
        .rpc = {.receive = on_event, .data = call},
        .request_type = request->descriptor,
        .show = show,
        .data = data,
        .progress = progress_new(PROGRESS_BYTES),
    };
    return rpc_open(&call->rpc, IMAGES, method, request, error) ? g_steal_pointer(&call) : NULL;
}

void image_call_free(ImageCall *call)
{
    rpc_clear(&call->rpc);
    g_clear_pointer(&call->progress, progress_free);
    message_free(call->image);
    g_free(call);
}

void image_call_expect(ImageCall *call, uint64_t size_bytes)
{
    call->expected_bytes = size_bytes;
}

/* Sends a request whose oneof holds `value` as the field `name`, and stands for that much input. */
static bool send_field(ImageCall *call, const char *name, const void *value, size_t value_size,
                       uint64_t input_bytes, GError **error)
{
    while (rpc_is_congested(&call->rpc))
        g_main_context_iteration(NULL, true);
    if (!call->rpc.call)
        return rpc_finish(&call->rpc, error) &&
               fail(error, TINE_ERROR_FAILED, "the engine ended the call early");

    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(call->request_type, name);
    g_autofree ProtobufCMessage *request = message_new(call->request_type);
    G_STRUCT_MEMBER(uint32_t, request, field->quantifier_offset) = field->id;
    memcpy(G_STRUCT_MEMBER_P(request, field->offset), value, value_size);
    rpc_send(&call->rpc, request);

    call->sent_bytes += input_bytes;
    if (call->progress)
        progress_update(call->progress, "Sending", call->sent_bytes, call->expected_bytes);
    return true;
}

bool image_call_write(ImageCall *call, const void *data, size_t size, GError **error)
{
    for (size_t done = 0; done < size; done += CHUNK_BYTES) {
        ProtobufCBinaryData chunk = {MIN(size - done, CHUNK_BYTES), (uint8_t *)data + done};
        if (!send_field(call, "data", &chunk, sizeof chunk, chunk.len, error))
            return false;
    }
    return true;
}

bool image_call_skip(ImageCall *call, uint64_t size_bytes, GError **error)
{
    return send_field(call, "zero_bytes", &size_bytes, sizeof size_bytes, size_bytes, error);
}

bool image_call_finish(ImageCall *call, const Invocation *invocation, GError **error)
{
    rpc_close_input(&call->rpc);
    g_clear_pointer(&call->progress, progress_free);
    bool finished = rpc_finish(&call->rpc, error);
    g_clear_pointer(&call->progress, progress_free);
    if (!finished)
        return false;
    if (!call->image)
        return fail(error, TINE_ERROR_FAILED, "the engine ended the call without an image");
    result_print(invocation, call->image);
    return true;
}
