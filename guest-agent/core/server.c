/* A virtio-serial port reads as ended while no host is connected, and a restored guest may never
 * see that its host changed. So the state of the descriptor means nothing here: only a Hello begins
 * or ends a session. */
#include "guest-agent/core/server.h"

#include "guest-agent/core/clock.h"
#include "guest-agent/core/scope.h"

enum {
    /* Limits for one run of a job. A virtio-serial port reads a page at a time, and writes 32 KiB.
     */
    READS_MAX = 32,
    WRITES_MAX = 4,
    READ_BYTES = 16 * 1024,
    RETRY_MS = 20,
};

static void server_read(void *data);
static void server_write(void *data);

static struct {
    int fd;
    const Handler *const *tables;
    Job reading;
    Job writing;
    FrameDecoder *decoder;
    Outbox *outbox;
    Session *session;
    bool has_session;
    uint64_t session_id;
    bool exiting;
} server = {.reading = {.run = server_read}, .writing = {.run = server_write}};

static void server_reset(void)
{
    session_restart(server.session);
    server.has_session = false;
    outbox_send_handshake(server.outbox, FRAME_RESET, NULL);
}

/* A Hello may come twice, and the second then only makes frames be sent again. */
static void server_welcome(const Agent__Hello *hello)
{
    Agent__Welcome welcome = AGENT__WELCOME__INIT;
    welcome.protocol = hello->protocol < PROTOCOL_VERSION ? hello->protocol : PROTOCOL_VERSION;
    welcome.nonce = hello->nonce;
    welcome.revision = AGENT_REVISION;
    if (!server.has_session || server.session_id != hello->session) {
        session_restart(server.session);
        server.session_id = hello->session;
        server.has_session = !hello->resume;
        welcome.refused = hello->resume;
    }
    outbox_stop(server.outbox);
    outbox_send_handshake(server.outbox, FRAME_WELCOME, &welcome.base);
    outbox_start(server.outbox);
}

static void server_accept(const Frame *frame)
{
    if (frame->type == FRAME_HELLO) {
        Agent__Hello *hello = frame_unpack(frame, &agent__hello__descriptor);
        if (hello)
            server_welcome(hello);
        agent__hello__free_unpacked(hello, NULL);
    } else if (!server.has_session || !session_accept(server.session, frame)) {
        server_reset();
    }
}

static const Handler *handler_find(const Agent__Request *request)
{
    for (const Handler *const *table = server.tables; request && *table; table++)
        for (const Handler *handler = *table; handler->kind; handler++)
            if (handler->kind == request->kind_case)
                return handler;
    return NULL;
}

static void first_step(Stream *stream)
{
    const Handler *handler = handler_find(stream->request);
    if (!handler) {
        Failure failure;
        failure_set(&failure, AGENT__CODE__CODE_UNSUPPORTED,
                    "the VM's agent, of version " TINE_VERSION ", does not know this request");
        stream_finish(stream, &failure);
    } else if (handler->work) {
        worker_start(stream, handler->work);
    } else {
        stream->step = handler->step;
        stream->step(stream);
    }
}

static void server_wake_streams(void)
{
    for (Channel *channel; (channel = session_next_changed(server.session));) {
        Stream *stream = channel_owner(channel);
        if (!stream) {
            stream = stream_new(channel, &server.writing);
            stream->step = first_step;
        }
        job_wake(&stream->job);
    }
}

static void server_read(void *data)
{
    static uint8_t buffer[READ_BYTES];
    ssize_t size = 0;
    for (int i = 0; i < READS_MAX && (size = read(server.fd, buffer, sizeof buffer)) > 0; i++) {
        const uint8_t *input = buffer;
        Frame frame;
        while (frame_decode(server.decoder, &input, buffer + size, &frame))
            server_accept(&frame);
    }
    server_wake_streams();
    job_wake(&server.writing);
    if (size > 0)
        job_wake(&server.reading);
}

static void server_write(void *data)
{
    for (int i = 0; i < WRITES_MAX; i++) {
        const uint8_t *bytes;
        size_t size = outbox_peek(server.outbox, &bytes);
        if (size == 0 && server.exiting)
            _exit(0);
        if (size == 0)
            return;
        ssize_t written = write(server.fd, bytes, size);
        if (written < 0 && errno != EAGAIN) /* ENOMEM: no event will say when to retry */
            job_wake_at(&server.writing, clock_uptime_ms() + RETRY_MS);
        if (written <= 0)
            return;
        outbox_advance(server.outbox, written);
    }
    job_wake(&server.writing);
}

void server_start(int fd, const Handler *const *tables)
{
    server.fd = fd;
    server.tables = tables;
    server.decoder = frame_decoder_new();
    server.outbox = outbox_new();
    server.session = session_new(SESSION_GUEST, server.outbox);
    server_reset();
    job_watch(&server.reading, fd);
}

void server_exit_when_flushed(void)
{
    server.exiting = true;
    job_wake(&server.writing);
}
