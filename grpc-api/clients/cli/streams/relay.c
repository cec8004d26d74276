/* poll() says when stdin can be read without blocking, but not how much can be written. So the loop
 * reads, and a thread writes: it takes chunks in order and hands each back to the loop when done.
 */
#include "grpc-api/clients/cli/streams/relay.h"

#include <errno.h>
#include <glib-unix.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum {
    READ_SIZE = 64 * 1024,
    BACKLOG_LIMIT = 1024 * 1024
};

struct Relay {
    Rpc *rpc;
    RelayInputFunc input; /* NULL once stdin has ended */
    guint reading;
    GThreadPool *writer;
    size_t backlog;  /* the memory of chunks not yet handed back */
    int write_errno; /* the writer's own; after one failure it writes no more */
};

typedef struct {
    Relay *relay;
    int fd;
    int write_errno;
    size_t size;
    char data[];
} Chunk;

static void relay_fail(Relay *relay, int number, const char *action)
{
    GError *error = NULL;
    errno = number;
    fail_errno(&error, "cannot %s", action);
    error->code = TINE_ERROR_FAILED; /* whatever errno suggests, the VM has not gone away */
    rpc_abort(relay->rpc, error);
}

static gboolean on_chunk_written(void *data)
{
    g_autofree Chunk *chunk = data;
    Relay *relay = chunk->relay;
    relay->backlog -= sizeof *chunk + chunk->size;
    if (chunk->write_errno)
        relay_fail(relay, chunk->write_errno, "write the output");
    else if (relay->backlog < BACKLOG_LIMIT / 2)
        rpc_set_paused(relay->rpc, false);
    return G_SOURCE_REMOVE;
}

/* Writer thread. The descriptor may have come to us non-blocking. */
static void chunk_write(void *data, void *relay_data)
{
    Chunk *chunk = data;
    Relay *relay = relay_data;
    for (size_t done = 0; done < chunk->size && !relay->write_errno;) {
        ssize_t written = write(chunk->fd, chunk->data + done, chunk->size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = chunk->fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            relay->write_errno = errno;
    }
    chunk->write_errno = relay->write_errno;
    g_idle_add_full(G_PRIORITY_DEFAULT, on_chunk_written, chunk, NULL);
}

void relay_write(Relay *relay, int fd, const void *data, size_t size)
{
    if (size == 0)
        return;
    Chunk *chunk = g_malloc(sizeof *chunk + size);
    *chunk = (Chunk){.relay = relay, .fd = fd, .size = size};
    memcpy(chunk->data, data, size);
    relay->backlog += sizeof *chunk + size;
    if (relay->backlog >= BACKLOG_LIMIT)
        rpc_set_paused(relay->rpc, true);
    g_thread_pool_push(relay->writer, chunk, NULL);
}

static gboolean on_readable(int fd, GIOCondition condition, void *data)
{
    Relay *relay = data;
    uint8_t buffer[READ_SIZE];
    ssize_t size = read(fd, buffer, sizeof buffer);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return G_SOURCE_CONTINUE;
    if (size < 0)
        relay_fail(relay, errno, "read stdin");
    else
        relay->input((ProtobufCBinaryData){(size_t)size, buffer}, relay->rpc->data);

    if (size <= 0)
        relay->input = NULL;
    if (relay->input && relay->rpc->call && !rpc_is_congested(relay->rpc))
        return G_SOURCE_CONTINUE;
    relay->reading = 0;
    return G_SOURCE_REMOVE;
}

void relay_resume_reading(Relay *relay)
{
    if (relay->input && !relay->reading)
        relay->reading = g_unix_fd_add(STDIN_FILENO, G_IO_IN, on_readable, relay);
}

void relay_read(Relay *relay, RelayInputFunc input)
{
    relay->input = input;
    relay_resume_reading(relay);
}

Relay *relay_new(Rpc *rpc)
{
    Relay *relay = g_new0(Relay, 1);
    relay->rpc = rpc;
    relay->writer = g_thread_pool_new(chunk_write, relay, 1, true, NULL);
    return relay;
}

static void relay_flush(Relay *relay)
{
    g_clear_handle_id(&relay->reading, g_source_remove);
    while (relay->backlog > 0)
        g_main_context_iteration(NULL, true);
}

bool relay_finish(Relay *relay, GError **error)
{
    rpc_finish(relay->rpc, NULL);
    relay_flush(relay);
    return rpc_finish(relay->rpc, error);
}

void relay_free(Relay *relay)
{
    relay_flush(relay);
    g_thread_pool_free(relay->writer, false, true);
    g_free(relay);
}
