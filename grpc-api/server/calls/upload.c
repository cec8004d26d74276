/* Input gathers in memory until there is a batch, which a BlockingCall writes while the call is
 * paused. The requests of all methods have the same fields, so they are read by name. */
#include "grpc-api/server/calls/upload.h"

#include "cow-store/base/scope.h"
#include "engine/operations/storage/spool.h"

#define MAX_INPUT_BYTES (UINT64_C(1) << 40)

enum {
    BATCH_BYTES = 4 << 20
};

typedef struct {
    Daemon *daemon;
    const Method *method;
    Uploaded uploaded;
    GByteArray *batch;
    uint64_t zero_bytes; /* after the batch */
    uint64_t stored_bytes;
    uint64_t next_check_bytes; /* when `check_input` is next due, or 0 */
} Upload;

/* NULL unless the message has such a field and, in a oneof, has chosen it. */
static const void *field_find(const ProtobufCMessage *message, const char *name)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    if (!field || ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
                   G_STRUCT_MEMBER(uint32_t, message, field->quantifier_offset) != field->id))
        return NULL;
    return G_STRUCT_MEMBER_P(message, field->offset);
}

static void *close_input(void *fd)
{
    close(GPOINTER_TO_INT(fd));
    return NULL;
}

static void upload_free(void *data)
{
    Upload *upload = data;
    /* Freeing a large file's blocks is too slow for the loop. */
    if (upload->uploaded.input_fd >= 0)
        g_thread_unref(
            g_thread_new("close", close_input, GINT_TO_POINTER(upload->uploaded.input_fd)));
    message_free((ProtobufCMessage *)upload->uploaded.start);
    g_byte_array_unref(upload->batch);
    g_free(upload);
}

static bool batch_write(Upload *upload, GError **error)
{
    int *fd = &upload->uploaded.input_fd;
    if (*fd < 0 && (*fd = spool_open(upload->daemon->engine, error)) < 0)
        return false;
    uint64_t end = upload->stored_bytes + upload->batch->len + upload->zero_bytes;
    if (!spool_append(*fd, upload->batch->data, upload->batch->len, upload->stored_bytes, error) ||
        !spool_append(*fd, NULL, 0, end, error))
        return false;
    upload->stored_bytes = end;
    upload->zero_bytes = 0;
    g_byte_array_set_size(upload->batch, 0);
    return true;
}

static bool is_check_due(const Upload *upload)
{
    return upload->next_check_bytes > 0 &&
           upload->stored_bytes + upload->batch->len >= upload->next_check_bytes;
}

static bool batch_write_and_check(BlockingCall *blocking, void *data, Task *task, GError **error)
{
    Upload *upload = data;
    if (!batch_write(upload, error))
        return false;
    if (!is_check_due(upload))
        return true;
    upload->next_check_bytes = upload->stored_bytes;
    return upload->method->upload->check_input(&upload->uploaded, &upload->next_check_bytes, task,
                                               error);
}

static bool upload_work(BlockingCall *blocking, void *data, Task *task, GError **error)
{
    Upload *upload = data;
    void *event = NULL;
    if (batch_write(upload, error))
        event = upload->method->upload->work(upload->daemon->engine, &upload->uploaded, blocking,
                                             task, error);
    fd_clear(&upload->uploaded.input_fd);
    return blocking_call_respond(blocking, event);
}

/* Receiving */

static void listen_for_input(Call *call, void *data);

static void on_received(Call *call, const ProtobufCMessage *request, void *data)
{
    static const BlockingCallType type = {batch_write_and_check, listen_for_input, upload_free};
    Upload *upload = data;
    const ProtobufCBinaryData *bytes = field_find(request, "data");
    const uint64_t *zero_bytes = field_find(request, "zero_bytes");
    uint64_t room = MAX_INPUT_BYTES - upload->stored_bytes - upload->batch->len;
    if (upload->daemon->stopping) {
        finish_as_stopping(call);
    } else if (!bytes && !zero_bytes) {
        call_finish_with_status(call, STATUS_INVALID_ARGUMENT,
                                "the requests after the first must carry input");
    } else if ((bytes ? bytes->len : *zero_bytes) > room) {
        call_finish_with_status(call, STATUS_RESOURCE_EXHAUSTED, "the input is over 1 TiB");
    } else {
        if (bytes)
            g_byte_array_append(upload->batch, bytes->data, (guint)bytes->len);
        else
            upload->zero_bytes = *zero_bytes;
        if (upload->zero_bytes > 0 || upload->batch->len >= BATCH_BYTES || is_check_due(upload))
            blocking_call_start(upload->daemon, call, &type, NULL, upload);
    }
}

static void on_input_closed(Call *call, void *data)
{
    static const BlockingCallType type = {.work = upload_work, .free = upload_free};
    Upload *upload = data;
    if (upload->daemon->stopping)
        finish_as_stopping(call);
    else
        blocking_call_start(upload->daemon, call, &type, upload->method->response_type, upload);
}

static void on_ended(Call *call, const GError *error, void *data)
{
    upload_free(data);
}

static void listen_for_input(Call *call, void *data)
{
    static const CallHandlers handlers = {
        .received = on_received,
        .input_closed = on_input_closed,
        .ended = on_ended,
    };
    call_set_handlers(call, &handlers, data);
}

void serve_upload(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    ProtobufCMessage *const *given = field_find(request, "start");
    if (!given) {
        call_finish_with_status(call, STATUS_INVALID_ARGUMENT,
                                "the first request must say what to make");
        return;
    }
    ProtobufCMessage *start = message_copy(*given);
    Upload *upload = g_new(Upload, 1);
    *upload = (Upload){
        .daemon = daemon,
        .method = method,
        .uploaded = {.start = start, .input_fd = -1},
        .batch = g_byte_array_new(),
        .next_check_bytes = method->upload->check_input ? 1 : 0,
    };
    listen_for_input(call, upload);

    g_autoptr(GError) error = NULL;
    if (!method->upload->check_start(start, &error))
        call_finish(call, error);
}
