#include "grpc-api/server/console-call.h"

#include "engine/host/io/byte-queue.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"

enum {
    /* A serial port is slow, so a full one is simply tried again. */
    RETRY_MS = 50,
};

typedef struct {
    Daemon *daemon;
    Call *call;
    Console *console;
    GSource *watch; /* NULL unless following */
    uint64_t offset;
    bool until_input_ends;
    ByteQueue input; /* the call is paused while any waits */
    GSource *retry;
} Reader;

/* Returns whether there was any. */
static bool output_send(Reader *reader)
{
    uint8_t bytes[32 * 1024];
    Tine__V1__ConsoleOutput output = TINE__V1__CONSOLE_OUTPUT__INIT;
    output.data.data = bytes;
    output.data.len = console_read(reader->console, &reader->offset, bytes, sizeof bytes);
    if (output.data.len > 0)
        call_send(reader->call, &output.base);
    return output.data.len > 0;
}

static void reader_advance(Call *call, void *data)
{
    Reader *reader = data;
    /* Asked before reading, so that the last words before a detach are not missed. */
    bool more_may_come = reader->watch && console_is_attached(reader->console);
    while (!call_is_congested(call) && output_send(reader))
        continue;
    if (more_may_come || call_is_congested(call) || reader->input.size > 0)
        return;
    if (reader->watch && reader->daemon->stopping)
        daemon_turn_away(call);
    else
        server_finish(call, NULL);
}

static gboolean on_console_changed(void *data)
{
    Reader *reader = data;
    reader_advance(reader->call, reader);
    return G_SOURCE_CONTINUE;
}

static gboolean on_retry(void *data);

static void input_type(Reader *reader)
{
    ByteQueue *input = &reader->input;
    byte_queue_drop(input, console_write(reader->console, byte_queue_front(input), input->size));
    call_set_paused(reader->call, input->size > 0);
    if (input->size == 0)
        return;
    g_autoptr(GSource) retry = reader->retry = g_timeout_source_new(RETRY_MS);
    g_source_set_callback(retry, on_retry, reader, NULL);
    g_source_attach(retry, reader->daemon->context);
}

static gboolean on_retry(void *data)
{
    Reader *reader = data;
    reader->retry = NULL;
    input_type(reader);
    reader_advance(reader->call, reader);
    return G_SOURCE_REMOVE;
}

static void on_request(Call *call, const ProtobufCMessage *message, void *data)
{
    Reader *reader = data;
    const ProtobufCBinaryData *input = &((const Tine__V1__ConsoleRequest *)message)->input;
    if (input->len == 0)
        return;
    byte_queue_append(&reader->input, input->data, input->len);
    input_type(reader);
}

static void on_input_closed(Call *call, void *data)
{
    Reader *reader = data;
    if (reader->until_input_ends)
        server_finish(call, NULL);
}

static void on_ended(Call *call, const GError *error, void *data)
{
    Reader *reader = data;
    if (reader->watch) {
        g_source_destroy(reader->watch);
        g_source_unref(reader->watch);
    }
    if (reader->retry)
        g_source_destroy(reader->retry);
    byte_queue_clear(&reader->input);
    console_unref(reader->console);
    g_free(reader);
}

void console_call_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const CallHandlers handlers = {
        .received = on_request,
        .input_closed = on_input_closed,
        .drained = reader_advance,
        .ended = on_ended,
    };
    const Tine__V1__ConsoleRequest *first = request;
    g_autoptr(GError) error = NULL;
    Console *console = engine_console(daemon->engine, first->vm, &error);
    if (!console) {
        server_finish(call, error);
        return;
    }

    Reader *reader = g_new(Reader, 1);
    *reader = (Reader){.daemon = daemon,
                       .call = call,
                       .console = console,
                       .until_input_ends = first->until_input_ends};
    if (first->follow)
        reader->watch = console_watch(console, on_console_changed, reader);
    server_hand_over(call, &handlers, reader);
    on_request(call, request, reader);
    reader_advance(call, reader);
}
