/* A reply tells of failure before its data, so a read is gathered whole before any of it is sent.
 * A large one gathers in a pipe, as references to pages of the overlays and of the store's cache,
 * and the only copy is the one that the client makes into the guest's memory. Whatever goes wrong
 * with that, the read is tried again through a buffer, which has the last word.
 *
 * A write passes through the buffer a piece at a time, so a client costs little memory. */
#include "cow-store/nbd/requests.h"

#include <endian.h>
#include <inttypes.h>
#include <sys/socket.h>

#include "cow-store/nbd/wire.h"

enum {
    BUFFER_BYTES = 256 * 1024,
    MIN_SPLICED_BYTES = 32 * 1024,
};

typedef struct {
    DiskConnection *connection;
    int socket;
    PipePool *pipes;
    void *buffer;
} Client;

typedef struct {
    uint16_t command;
    bool durable;
    uint64_t cookie;
    uint64_t offset;
    size_t size;
} Request;

static bool request_receive(const Client *client, Request *request)
{
    WireRequest wire;
    if (!wire_receive(client->socket, &wire, sizeof wire))
        return false;
    *request = (Request){be16toh(wire.command), be16toh(wire.flags) & WIRE_FUA, wire.cookie,
                         be64toh(wire.offset), be32toh(wire.length)};
    bool has_payload = request->command == WIRE_READ || request->command == WIRE_WRITE;
    return be32toh(wire.magic) == WIRE_REQUEST_MAGIC &&
           (!has_payload || request->size <= WIRE_MAX_PAYLOAD_BYTES);
}

static Volume *request_volume(const Client *client, const Request *request, GError **error)
{
    uint64_t size_bytes = disk_connection_size(client->connection);
    if (request->offset <= size_bytes && request->size <= size_bytes - request->offset)
        return disk_connection_volume(client->connection, error);
    fail(error, TINE_ERROR_INVALID, "%zu bytes at %" PRIu64 " are past the end of the disk",
         request->size, request->offset);
    return NULL;
}

/* This and what follows return false when the client is gone. `data` goes only with success. */
static bool reply(const Client *client, const Request *request, const GError *error,
                  const void *data)
{
    uint32_t status = 0;
    if (error) {
        g_printerr("%s: %s\n", g_get_prgname(), error->message);
        status = error->code == TINE_ERROR_EXHAUSTED ? WIRE_ENOSPC
                 : error->code == TINE_ERROR_INVALID ? WIRE_EINVAL
                                                     : WIRE_EIO;
    }
    WireReply wire = {htobe32(WIRE_REPLY_MAGIC), htobe32(status), request->cookie};
    return wire_send(client->socket, &wire, sizeof wire, data, data && !error ? request->size : 0);
}

/* On success the caller has the pipe, with the whole read in it. */
static bool pipe_gather(const Client *client, const Request *request, Volume *volume, Pipe *pipe)
{
    if (request->size < MIN_SPLICED_BYTES || request->size > PIPE_BYTES ||
        (request->offset | request->size) % PAGE_BYTES != 0 || !pipe_pool_take(client->pipes, pipe))
        return false;
    if (volume_splice(volume, pipe->write_fd, request->size, request->offset, NULL))
        return true;
    pipe_pool_give_back(client->pipes, *pipe, false);
    return false;
}

static bool serve_read(const Client *client, const Request *request)
{
    g_autoptr(GError) error = NULL;
    Volume *volume = request_volume(client, request, &error);
    if (!volume)
        return reply(client, request, error, NULL);

    Pipe pipe;
    if (pipe_gather(client, request, volume, &pipe)) {
        bool sent =
            reply(client, request, NULL, NULL) && pipe_drain(pipe, client->socket, request->size);
        pipe_pool_give_back(client->pipes, pipe, sent);
        return sent;
    }
    auto_pages void *large =
        request->size > BUFFER_BYTES ? pages_new(page_count_for(request->size)) : NULL;
    void *data = large ?: client->buffer;
    volume_read(volume, data, request->size, request->offset, &error);
    return reply(client, request, error, data);
}

static bool finish_change(const Client *client, const Request *request, GError **error)
{
    if (!*error && request->durable)
        disk_connection_flush(client->connection, error);
    return reply(client, request, *error, NULL);
}

static bool serve_write(const Client *client, const Request *request)
{
    g_autoptr(GError) error = NULL;
    for (size_t done = 0, size; done < request->size; done += size) {
        uint64_t offset = request->offset + done;
        size = MIN(request->size - done, BUFFER_BYTES - offset % PAGE_BYTES);
        if (!wire_receive(client->socket, client->buffer, size))
            return false;
        /* The client may have held this piece back until its export was removed. */
        Volume *volume = error ? NULL : request_volume(client, request, &error);
        if (volume)
            volume_write(volume, client->buffer, size, offset, &error);
    }
    return finish_change(client, request, &error);
}

static bool serve(const Client *client, const Request *request)
{
    g_autoptr(GError) error = NULL;
    Volume *volume;
    switch (request->command) {
    case WIRE_READ:
        return serve_read(client, request);
    case WIRE_WRITE:
        return serve_write(client, request);
    case WIRE_TRIM:
    case WIRE_ZERO:
        volume = request_volume(client, request, &error);
        if (volume)
            volume_write(volume, NULL, request->size, request->offset, &error);
        return finish_change(client, request, &error);
    case WIRE_FLUSH:
        disk_connection_flush(client->connection, &error);
        return reply(client, request, error, NULL);
    case WIRE_DISCONNECT:
        return false;
    default:
        fail(&error, TINE_ERROR_INVALID, "the command %u is unknown", request->command);
        return reply(client, request, error, NULL);
    }
}

void requests_serve(DiskConnection *connection, int socket, PipePool *pipes)
{
    /* With room for whole replies, the client is woken once for each. The kernel may grant less. */
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &(int){2 * PIPE_BYTES}, sizeof(int));
    auto_pages void *buffer = pages_new(BUFFER_BYTES / PAGE_BYTES);
    Client client = {connection, socket, pipes, buffer};
    Request request;
    for (bool present = true; present && request_receive(&client, &request);) {
        disk_connection_mark_busy(connection, true);
        present = serve(&client, &request);
        disk_connection_mark_busy(connection, false);
    }
}
