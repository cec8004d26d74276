#include "grpc-api/clients/cli/streams/upload.h"

#include <glib-unix.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "grpc-api/clients/common/output/progress.h"

enum {
    CHUNK_BYTES = 128 * 1024,
    BUFFER_BYTES = 1 << 20,
};

struct Upload {
    Rpc rpc;
    const ProtobufCMessageDescriptor *request_type;
    UploadEventFunc show;
    void *data;
    Progress *progress; /* of the input, and then of the engine's work */
    uint64_t sent_bytes;
    uint64_t expected_bytes;
    ProtobufCMessage *last_event;
};

/* NULL unless that is what the event's oneof holds. */
static const void *event_field(const ProtobufCMessage *event, const char *name)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(event->descriptor, name);
    return G_STRUCT_MEMBER(uint32_t, event, field->quantifier_offset) == field->id
               ? G_STRUCT_MEMBER(void *, event, field->offset)
               : NULL;
}

static bool on_event(const void *event, void *data, GError **error)
{
    Upload *upload = data;
    const Tine__V1__Progress *report = event_field(event, "progress");
    if (report) {
        if (!upload->progress)
            upload->progress = progress_new(PROGRESS_STEPS);
        progress_update(upload->progress, report->step, report->done, report->total);
        return true;
    }
    g_clear_pointer(&upload->progress, progress_free);
    message_free(upload->last_event);
    upload->last_event = message_copy(event);
    if (upload->show)
        upload->show(event, upload->data);
    return true;
}

Upload *upload_open(const ProtobufCServiceDescriptor *service, const char *method,
                    const ProtobufCMessage *request, UploadEventFunc show, void *data,
                    GError **error)
{
    g_autoptr(Upload) upload = g_new(Upload, 1);
    *upload = (Upload){
        .rpc = {.receive = on_event, .data = upload},
        .request_type = request->descriptor,
        .show = show,
        .data = data,
        .progress = progress_new(PROGRESS_BYTES),
    };
    return rpc_open(&upload->rpc, service, method, request, error) ? g_steal_pointer(&upload)
                                                                   : NULL;
}

void upload_free(Upload *upload)
{
    rpc_clear(&upload->rpc);
    g_clear_pointer(&upload->progress, progress_free);
    message_free(upload->last_event);
    g_free(upload);
}

static bool check_open(Upload *upload, GError **error)
{
    return upload->rpc.call || (rpc_finish(&upload->rpc, error) &&
                                fail(error, TINE_ERROR_FAILED, "the engine ended the call early"));
}

/* Sends a request whose oneof holds `value` as the field `name`, and stands for that much input. */
static bool send_field(Upload *upload, const char *name, const void *value, size_t value_size,
                       uint64_t input_bytes, GError **error)
{
    while (rpc_is_congested(&upload->rpc))
        g_main_context_iteration(NULL, true);
    if (!check_open(upload, error))
        return false;

    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(upload->request_type, name);
    g_autofree ProtobufCMessage *request = message_new(upload->request_type);
    G_STRUCT_MEMBER(uint32_t, request, field->quantifier_offset) = field->id;
    memcpy(G_STRUCT_MEMBER_P(request, field->offset), value, value_size);
    rpc_send(&upload->rpc, request);

    upload->sent_bytes += input_bytes;
    if (upload->progress)
        progress_update(upload->progress, "Sending", upload->sent_bytes, upload->expected_bytes);
    return true;
}

static bool upload_write(Upload *upload, const void *data, size_t size, GError **error)
{
    for (size_t done = 0; done < size; done += CHUNK_BYTES) {
        ProtobufCBinaryData chunk = {MIN(size - done, CHUNK_BYTES), (uint8_t *)data + done};
        if (!send_field(upload, "data", &chunk, sizeof chunk, chunk.len, error))
            return false;
    }
    return true;
}

/* Moves past a hole, and returns its size. */
static uint64_t skip_hole(int fd)
{
    off_t here = lseek(fd, 0, SEEK_CUR);
    if (here < 0)
        return 0;
    off_t data = lseek(fd, here, SEEK_DATA);
    if (data < 0 && errno == ENXIO)
        data = lseek(fd, 0, SEEK_END);
    return MAX(data - here, 0);
}

static gboolean on_readable(int fd, GIOCondition condition, void *is_readable)
{
    *(bool *)is_readable = true;
    return G_SOURCE_CONTINUE;
}

/* The engine may refuse what it has so far, while a pipe keeps us waiting for more. */
static bool await_input(Upload *upload, int fd, GError **error)
{
    bool is_readable = false;
    guint watch = g_unix_fd_add(fd, G_IO_IN, on_readable, &is_readable);
    while (!is_readable && upload->rpc.call)
        g_main_context_iteration(NULL, true);
    g_source_remove(watch);
    return check_open(upload, error);
}

bool upload_write_file(Upload *upload, int fd, const char *name, GError **error)
{
    struct stat status = {0};
    fstat(fd, &status);
    upload->expected_bytes = status.st_size;
    bool skips = S_ISREG(status.st_mode) && protobuf_c_message_descriptor_get_field_by_name(
                                                upload->request_type, "zero_bytes");
    g_autofree void *buffer = g_malloc(BUFFER_BYTES);
    for (;;) {
        uint64_t hole = skips ? skip_hole(fd) : 0;
        if (hole > 0 && !send_field(upload, "zero_bytes", &hole, sizeof hole, hole, error))
            return false;
        if (!await_input(upload, fd, error))
            return false;
        ssize_t size = TEMP_FAILURE_RETRY(read(fd, buffer, BUFFER_BYTES));
        if (size <= 0)
            return size == 0 || fail_errno(error, "cannot read %s", name);
        if (!upload_write(upload, buffer, (size_t)size, error))
            return false;
    }
}

const void *upload_finish(Upload *upload, const char *result, GError **error)
{
    rpc_close_input(&upload->rpc);
    g_clear_pointer(&upload->progress, progress_free);
    bool finished = rpc_finish(&upload->rpc, error);
    g_clear_pointer(&upload->progress, progress_free);
    if (!finished)
        return NULL;
    const void *found = upload->last_event ? event_field(upload->last_event, result) : NULL;
    if (!found)
        fail(error, TINE_ERROR_FAILED, "the engine ended the call without its %s", result);
    return found;
}
