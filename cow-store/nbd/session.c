/* A session is a handshake, in which the client chooses an export, and then one request after the
 * other.
 *
 * A reply reports failure before its data, so a read is gathered whole before any of it is sent.
 * A large one gathers in a pipe, as references to pages of the overlays and of the store's cache,
 * and the only copy is the one that the client makes into the guest's memory. Whatever goes wrong
 * with that, the read is tried again through a buffer, whose result the client gets.
 *
 * A write passes through the buffer a piece at a time, so a client costs little memory. */
#include "cow-store/nbd/session.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/nbd/wire.h"

enum {
    PIPE_BYTES = 1 << 20, /* the most that needs no privilege */
    MAX_PIPES = 16,       /* a quarter of what the kernel grants a user by default */
    MAX_OPTION_BYTES = 8192,
    BUFFER_BYTES = 256 * 1024,
    MIN_SPLICED_BYTES = 32 * 1024,
};

/* These two block until all is transferred. False means that the client is gone. */
static bool wire_receive(int socket, void *out, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t result = TEMP_FAILURE_RETRY(read(socket, (char *)out + done, size - done));
        if (result <= 0)
            return false;
        done += result;
    }
    return true;
}

static bool wire_send(int socket, const void *header, size_t header_bytes, const void *data,
                      size_t size)
{
    struct iovec parts[] = {{(void *)header, header_bytes}, {(void *)data, size}};
    ssize_t result = TEMP_FAILURE_RETRY(writev(socket, parts, G_N_ELEMENTS(parts)));
    if (result < 0)
        return false;
    size_t of_header = MIN((size_t)result, header_bytes), of_data = result - of_header;
    return file_write(socket, (const char *)header + of_header, header_bytes - of_header) &&
           (of_data == size || file_write(socket, (const char *)data + of_data, size - of_data));
}

/* Pipes */

typedef struct {
    int read_fd;
    int write_fd;
} Pipe;

struct PipePool {
    pthread_mutex_t mutex;
    size_t taken_count;
    size_t spare_count;
    Pipe spare[MAX_PIPES];
};

static void pipe_close(Pipe pipe)
{
    close(pipe.read_fd);
    close(pipe.write_fd);
}

static bool pipe_open(Pipe *pipe)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) < 0)
        return false;
    *pipe = (Pipe){fds[0], fds[1]};
    if (fcntl(pipe->write_fd, F_SETPIPE_SZ, PIPE_BYTES) >= 0)
        return true;
    pipe_close(*pipe);
    return false;
}

PipePool *pipe_pool_new(void)
{
    PipePool *pool = g_new0(PipePool, 1);
    pthread_mutex_init(&pool->mutex, NULL);
    return pool;
}

void pipe_pool_free(PipePool *pool)
{
    for (size_t i = 0; i < pool->spare_count; i++)
        pipe_close(pool->spare[i]);
    pthread_mutex_destroy(&pool->mutex);
    g_free(pool);
}

/* Gives an empty pipe, or false if none can be had at once. */
static bool pipe_pool_take(PipePool *pool, Pipe *pipe)
{
    LOCK_SCOPE(&pool->mutex);
    if (pool->spare_count > 0)
        *pipe = pool->spare[--pool->spare_count];
    else if (pool->taken_count == MAX_PIPES || !pipe_open(pipe))
        return false;
    pool->taken_count++;
    return true;
}

/* A pipe that may still hold something is closed, so that it never reaches another client. */
static void pipe_pool_give_back(PipePool *pool, Pipe pipe, bool empty)
{
    LOCK_SCOPE(&pool->mutex);
    pool->taken_count--;
    if (empty)
        pool->spare[pool->spare_count++] = pipe;
    else
        pipe_close(pipe);
}

/* Passes `size` bytes on. False means that the client is gone. */
static bool pipe_drain(Pipe pipe, int socket, size_t size)
{
    while (size > 0) {
        ssize_t moved = TEMP_FAILURE_RETRY(splice(pipe.read_fd, NULL, socket, NULL, size, 0));
        if (moved <= 0)
            return false;
        size -= moved;
    }
    return true;
}

/* The handshake */

typedef struct {
    int socket;
    uint32_t code;
    uint32_t length;
    char data[MAX_OPTION_BYTES];
} Option;

static bool greeting_exchange(int socket)
{
    WireGreeting greeting = {htobe64(WIRE_GREETING_MAGIC), htobe64(WIRE_OPTION_MAGIC),
                             htobe16(WIRE_FIXED_NEWSTYLE)};
    uint32_t flags;
    return wire_send(socket, &greeting, sizeof greeting, NULL, 0) &&
           wire_receive(socket, &flags, sizeof flags) && be32toh(flags) == WIRE_FIXED_NEWSTYLE;
}

static bool option_receive(Option *option)
{
    WireOption header;
    if (!wire_receive(option->socket, &header, sizeof header))
        return false;
    option->code = be32toh(header.option);
    option->length = be32toh(header.length);
    return be64toh(header.magic) == WIRE_OPTION_MAGIC && option->length <= MAX_OPTION_BYTES &&
           wire_receive(option->socket, option->data, option->length);
}

/* A client that is gone is noticed when it is next read from. */
static void option_answer(const Option *option, uint32_t answer, const void *data, size_t size)
{
    WireOptionReply reply = {htobe64(WIRE_OPTION_REPLY_MAGIC), htobe32(option->code),
                             htobe32(answer), htobe32(size)};
    wire_send(option->socket, &reply, sizeof reply, data, size);
}

/* The name has its length before it. After it, the client lists what it would like to know. */
static char *option_export_name(const Option *option)
{
    uint32_t length;
    if (option->length < sizeof length)
        return NULL;
    memcpy(&length, option->data, sizeof length);
    length = be32toh(length);
    if (length > option->length - sizeof length)
        return NULL;
    return g_strndup(option->data + sizeof length, length);
}

static DiskConnection *option_open_export(const Option *option, DiskServer *server)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *name = option_export_name(option);
    DiskConnection *connection = name ? disk_connection_open(server, name, &error) : NULL;
    if (error)
        g_printerr("%s: %s\n", g_get_prgname(), error->message);
    if (!connection) {
        option_answer(option, name ? WIRE_ANSWER_UNKNOWN : WIRE_ANSWER_INVALID, NULL, 0);
        return NULL;
    }
    WireExportInfo export = {
        htobe16(WIRE_INFO_EXPORT),
        htobe64(disk_connection_size(connection)),
        htobe16(WIRE_HAS_FLAGS | WIRE_CAN_FLUSH | WIRE_CAN_FUA | WIRE_CAN_TRIM | WIRE_CAN_ZERO),
    };
    WireBlockSizeInfo sizes = {htobe16(WIRE_INFO_BLOCK_SIZE), htobe32(1), htobe32(PAGE_BYTES),
                               htobe32(PIPE_BYTES)};
    option_answer(option, WIRE_ANSWER_INFO, &export, sizeof export);
    option_answer(option, WIRE_ANSWER_INFO, &sizes, sizeof sizes);
    option_answer(option, WIRE_ANSWER_ACK, NULL, 0);
    return connection;
}

/* NULL if the client leaves, or breaks the protocol, before it has chosen an export. */
static DiskConnection *handshake_run(DiskServer *server, int socket)
{
    if (!greeting_exchange(socket))
        return NULL;
    for (Option option = {.socket = socket}; option_receive(&option);) {
        g_autoptr(DiskConnection) connection = NULL;
        switch (option.code) {
        case WIRE_OPTION_INFO:
        case WIRE_OPTION_GO:
            connection = option_open_export(&option, server);
            if (connection && option.code == WIRE_OPTION_GO)
                return g_steal_pointer(&connection);
            break;
        case WIRE_OPTION_ABORT:
            option_answer(&option, WIRE_ANSWER_ACK, NULL, 0);
            return NULL;
        case WIRE_OPTION_EXPORT_NAME: /* the old way, which can only be refused by hanging up */
            return NULL;
        default:
            option_answer(&option, WIRE_ANSWER_UNSUPPORTED, NULL, 0);
        }
    }
    return NULL;
}

/* Requests */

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

static void requests_serve(DiskConnection *connection, int socket, PipePool *pipes)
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

void nbd_session_run(DiskServer *server, int socket, PipePool *pipes)
{
    g_autoptr(DiskConnection) connection = handshake_run(server, socket);
    if (connection)
        requests_serve(connection, socket, pipes);
}
