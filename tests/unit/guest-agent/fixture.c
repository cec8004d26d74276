#include "tests/unit/guest-agent/fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>

#include "guest-agent/core/server.h"
#include "guest-agent/files/requests.h"
#include "guest-agent/ports/connect.h"

static int sockets[2] = {-1, -1};

static void pong_step(Stream *stream)
{
    stream_reply(stream, &empty_message.base);
}

static bool echo_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const void *message;
    while (worker_receive(worker, &agent__data__descriptor, &message, failure))
        if (!message || !worker_send(worker, message, failure))
            return !message;
    return false;
}

static const Handler handlers[] = {
    {AGENT__REQUEST__KIND_PING, .step = pong_step},
    {AGENT__REQUEST__KIND_REPLACE, .work = echo_work},
    {AGENT__REQUEST__KIND_CONNECT, .step = connect_step},
    {0},
};

static void *agent_run(void *data)
{
    static const Handler *const tables[] = {handlers, file_handlers, NULL};
    loop_init();
    server_start(sockets[1], tables);
    loop_run();
}

int fixture_socket(void)
{
    if (sockets[0] < 0) {
        signal(SIGPIPE, SIG_IGN);
        g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
        g_assert_no_errno(fcntl(sockets[1], F_SETFL, O_NONBLOCK));
        pthread_t thread;
        g_assert_cmpint(pthread_create(&thread, NULL, agent_run, NULL), ==, 0);
        pthread_detach(thread);
    }
    return sockets[0];
}

Link *fixture_link_new(void)
{
    Link *link = link_new(g_main_context_default());
    link_attach(link, dup(fixture_socket()), LINK_NEW_SESSION);
    return link;
}

void run_until_idle(void)
{
    while (g_main_context_iteration(NULL, false))
        continue;
}

static void on_message(const ProtobufCMessage *message, void *data)
{
    Exchange *exchange = data;
    g_autofree uint8_t *packed = g_malloc(protobuf_c_message_get_packed_size(message) + 1);
    size_t size = protobuf_c_message_pack(message, packed);
    g_ptr_array_add(exchange->messages,
                    protobuf_c_message_unpack(message->descriptor, NULL, size, packed));
}

static void on_closed(void *data)
{
    ((Exchange *)data)->closed = true;
}

static void on_writable(void *data)
{
    ((Exchange *)data)->writable_calls++;
}

static void on_ended(const GError *error, void *data)
{
    Exchange *exchange = data;
    g_assert_false(exchange->ended);
    exchange->ended = true;
    exchange->error = error ? g_error_copy(error) : NULL;
}

static void message_free(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

Exchange *exchange_open(Link *link, const Agent__Request *request,
                        const ProtobufCMessageDescriptor *reply_type)
{
    static const LinkStreamHandlers callbacks = {on_message, on_closed, on_writable, on_ended};
    Exchange *exchange = g_new0(Exchange, 1);
    exchange->messages = g_ptr_array_new_with_free_func(message_free);
    exchange->stream = link_open(link, request, reply_type, &callbacks, exchange, &exchange->error);
    exchange->ended = !exchange->stream;
    return exchange;
}

void exchange_free(Exchange *exchange)
{
    g_clear_pointer(&exchange->stream, link_stream_free);
    g_ptr_array_unref(exchange->messages);
    g_clear_error(&exchange->error);
    g_free(exchange);
}

void exchange_expect_success(Exchange *exchange)
{
    RUN_UNTIL(exchange->ended);
    g_assert_no_error(exchange->error);
}

void exchange_expect_error(Exchange *exchange, TineError code, const char *text)
{
    RUN_UNTIL(exchange->ended);
    g_assert_error(exchange->error, TINE_ERROR, (int)code);
    if (!strstr(exchange->error->message, text))
        g_error("'%s' does not say '%s'", exchange->error->message, text);
}

void exchange_send(Exchange *exchange, const void *bytes, size_t size)
{
    for (size_t offset = 0; offset < size; offset += LINK_CHUNK_BYTES) {
        Agent__Data chunk = AGENT__DATA__INIT;
        chunk.data.data = (uint8_t *)bytes + offset;
        chunk.data.len = MIN(size - offset, LINK_CHUNK_BYTES);
        link_stream_send(exchange->stream, &chunk.base);
    }
}

GBytes *exchange_join(Exchange *exchange)
{
    GByteArray *joined = g_byte_array_new();
    for (unsigned i = 0; i < exchange->messages->len; i++) {
        const Agent__Data *chunk = exchange->messages->pdata[i];
        g_byte_array_append(joined, chunk->data.data, chunk->data.len);
    }
    return g_byte_array_free_to_bytes(joined);
}

void round_trip(Link *link)
{
    g_autoptr(Exchange) ping =
        exchange_open(link, REQUEST(PING, ping, EMPTY), &agent__pong__descriptor);
    exchange_expect_success(ping);
}

GBytes *random_bytes(size_t size)
{
    uint32_t *words = g_new(uint32_t, size / 4 + 1);
    for (size_t i = 0; i <= size / 4; i++)
        words[i] = g_test_rand_int();
    return g_bytes_new_take(words, size);
}

ProtobufCBinaryData text_bytes(const char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

Scratch *scratch_new(void)
{
    Scratch *scratch = g_dir_make_tmp("tine-agent-XXXXXX", NULL);
    g_assert_nonnull(scratch);
    return scratch;
}

static char *program_output(const char *folder, const char *const *arguments)
{
    char *output = NULL;
    int status = -1;
    g_autoptr(GError) error = NULL;
    g_spawn_sync(folder, (char **)arguments, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &output, NULL,
                 &status, &error);
    g_assert_no_error(error);
    g_assert_cmpint(status, ==, 0);
    return output;
}

void scratch_free(Scratch *scratch)
{
    g_free(program_output(NULL, (const char *[]){"chmod", "-R", "u+rwX", scratch, NULL}));
    g_free(program_output(NULL, (const char *[]){"rm", "-rf", scratch, NULL}));
    g_free(scratch);
}

char *scratch_run(const Scratch *scratch, const char *script)
{
    return program_output(scratch, (const char *[]){"sh", "-ec", script, NULL});
}

void scratch_expect(const Scratch *scratch, const char *script, const char *output)
{
    g_autofree char *actual = scratch_run(scratch, script);
    g_assert_cmpstr(actual, ==, output);
}
