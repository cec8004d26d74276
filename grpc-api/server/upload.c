/* Input gathers in memory until there is a batch, which an errand writes while the call is paused.
 * The requests of all methods have the same fields, so they are read by name. */
#include "grpc-api/server/upload.h"

#include "cow-store/base/scope.h"
#include "engine/operations/import/spool.h"
#include "grpc-api/server/service.h"

#define MAX_INPUT_BYTES (UINT64_C(1) << 40)

enum {
    BATCH_BYTES = 4 << 20
};

typedef struct {
    Daemon *daemon;
    const Recipient *recipient;
    Delivery delivery;
    GByteArray *batch;
    uint64_t zero_bytes; /* after the batch */
    uint64_t stored_bytes;
    uint64_t next_check_bytes; /* when the recipient wants to see the input, or 0 */
    ProtobufCMessage *result;
} Intake;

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

static void intake_free(void *data)
{
    Intake *intake = data;
    /* Freeing a large file's blocks is too slow for the loop. */
    if (intake->delivery.input_fd >= 0)
        g_thread_unref(
            g_thread_new("close", close_input, GINT_TO_POINTER(intake->delivery.input_fd)));
    message_free((ProtobufCMessage *)intake->delivery.start);
    g_byte_array_unref(intake->batch);
    message_free(intake->result);
    g_free(intake);
}

static bool batch_write(Intake *intake, Engine *engine, GError **error)
{
    int *fd = &intake->delivery.input_fd;
    if (*fd < 0 && (*fd = spool_open(engine, error)) < 0)
        return false;
    uint64_t end = intake->stored_bytes + intake->batch->len + intake->zero_bytes;
    if (!spool_append(*fd, intake->batch->data, intake->batch->len, intake->stored_bytes, error) ||
        !spool_append(*fd, NULL, 0, end, error))
        return false;
    intake->stored_bytes = end;
    intake->zero_bytes = 0;
    g_byte_array_set_size(intake->batch, 0);
    return true;
}

static bool is_check_due(const Intake *intake)
{
    return intake->next_check_bytes > 0 &&
           intake->stored_bytes + intake->batch->len >= intake->next_check_bytes;
}

static bool batch_write_and_check(void *data, Engine *engine, Task *task, GError **error)
{
    Intake *intake = data;
    if (!batch_write(intake, engine, error))
        return false;
    if (!is_check_due(intake))
        return true;
    intake->next_check_bytes = intake->stored_bytes;
    return intake->recipient->check_input(&intake->delivery, &intake->next_check_bytes, task,
                                          error);
}

/* The work */

static bool intake_work(void *data, Engine *engine, Task *task, GError **error)
{
    Intake *intake = data;
    if (batch_write(intake, engine, error))
        intake->result = intake->recipient->work(engine, &intake->delivery, task, error);
    fd_clear(&intake->delivery.input_fd);
    return intake->result != NULL;
}

static void intake_succeeded(void *data, Call *call)
{
    Intake *intake = data;
    answer_send(call, g_steal_pointer(&intake->result), NULL);
    intake_free(intake);
}

/* Receiving */

static void listen_for_input(void *data, Call *call);

static void on_received(Call *call, const ProtobufCMessage *request, void *data)
{
    static const ErrandType type = {batch_write_and_check, listen_for_input, intake_free};
    Intake *intake = data;
    const ProtobufCBinaryData *bytes = field_find(request, "data");
    const uint64_t *zero_bytes = field_find(request, "zero_bytes");
    uint64_t room = MAX_INPUT_BYTES - intake->stored_bytes - intake->batch->len;
    if (intake->daemon->stopping) {
        daemon_turn_away(call);
    } else if (!bytes && !zero_bytes) {
        server_finish_with_status(call, STATUS_INVALID_ARGUMENT,
                                  "the requests after the first must carry input");
    } else if ((bytes ? bytes->len : *zero_bytes) > room) {
        server_finish_with_status(call, STATUS_RESOURCE_EXHAUSTED, "the input is over 1 TiB");
    } else {
        if (bytes)
            g_byte_array_append(intake->batch, bytes->data, (guint)bytes->len);
        else
            intake->zero_bytes = *zero_bytes;
        if (intake->zero_bytes > 0 || intake->batch->len >= BATCH_BYTES || is_check_due(intake))
            errand_start(intake->daemon, call, &type, NULL, intake);
    }
}

static void on_input_closed(Call *call, void *data)
{
    static const ErrandType type = {intake_work, intake_succeeded, intake_free};
    Intake *intake = data;
    if (intake->daemon->stopping)
        daemon_turn_away(call);
    else
        errand_start_sending(intake->daemon, call, &type, intake->recipient->progress, intake,
                             &intake->delivery.errand);
}

static void on_ended(Call *call, const GError *error, void *data)
{
    intake_free(data);
}

static void listen_for_input(void *data, Call *call)
{
    static const CallHandlers handlers = {
        .received = on_received,
        .input_closed = on_input_closed,
        .ended = on_ended,
    };
    server_hand_over(call, &handlers, data);
}

void delivery_begin(Daemon *daemon, Call *call, const Recipient *recipient, const void *request)
{
    ProtobufCMessage *const *given = field_find(request, "start");
    if (!given) {
        server_finish_with_status(call, STATUS_INVALID_ARGUMENT,
                                  "the first request must say what to make");
        return;
    }
    ProtobufCMessage *start = message_copy(*given);
    Intake *intake = g_new(Intake, 1);
    *intake = (Intake){
        .daemon = daemon,
        .recipient = recipient,
        .delivery = {.start = start, .input_fd = -1},
        .batch = g_byte_array_new(),
        .next_check_bytes = recipient->check_input ? 1 : 0,
    };
    listen_for_input(intake, call);

    g_autoptr(GError) error = NULL;
    if (!recipient->check(start, &error))
        server_finish(call, error);
}
