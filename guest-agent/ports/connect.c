#include "guest-agent/ports/connect.h"

#include <arpa/inet.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "guest-agent/core/address.h"
#include "guest-agent/core/scope.h"

/* A service may be bound to any one of these. */
static const char *const addresses[] = {"127.0.0.1", "::1", GUEST_ADDRESS};

typedef struct {
    int fd;
    size_t address_index;
    int first_error; /* errno, from the first address */
    bool connected;
    ProtobufCBinaryData input; /* the rest of the message last received */
    uint64_t input_bytes;
    bool input_done;
    bool confirmed;
    bool output_done;
    int broken; /* errno */
} Relay;

static void relay_free(Stream *stream)
{
    Relay *relay = stream->state;
    /* The service must not take an upload that was cut short for a whole one. */
    const struct linger reset = {.l_onoff = 1};
    if (relay->fd >= 0 && !relay->input_done)
        setsockopt(relay->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    job_close_watched(&relay->fd);
    free(relay);
}

/* Starts the attempt, or asks how it went. Returns 0 or an error number. */
static int relay_try(Stream *stream, Relay *relay, uint16_t port)
{
    const char *text = addresses[relay->address_index];
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    bool is_ipv6 = inet_pton(AF_INET6, text, &ipv6.sin6_addr) == 1;
    inet_pton(AF_INET, text, &ipv4.sin_addr);

    if (relay->fd < 0) {
        relay->fd =
            socket(is_ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (relay->fd < 0)
            return errno;
        setsockopt(relay->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        job_watch(&stream->job, relay->fd);
    }
    int result = is_ipv6 ? connect(relay->fd, (struct sockaddr *)&ipv6, sizeof ipv6)
                         : connect(relay->fd, (struct sockaddr *)&ipv4, sizeof ipv4);
    return result == 0 || errno == EISCONN ? 0 : errno;
}

static void relay_send(Stream *stream, uint8_t *bytes, size_t size)
{
    Agent__Data data = AGENT__DATA__INIT;
    data.data = (ProtobufCBinaryData){size, bytes};
    stream_send(stream, &data.base);
}

static bool relay_connect(Stream *stream, Relay *relay, Failure *failure)
{
    uint32_t port = stream->request->connect->port;
    if (port == 0 || port > UINT16_MAX)
        return failure_set(failure, AGENT__CODE__CODE_INVALID, "%u is not a TCP port", port);
    for (; relay->address_index < LENGTH(addresses); relay->address_index++) {
        int result = relay_try(stream, relay, port);
        if (result == EINPROGRESS || result == EALREADY)
            return true;
        if (result == 0) {
            relay->connected = true;
            relay_send(stream, NULL, 0);
            return true;
        }
        if (!relay->first_error)
            relay->first_error = result;
        job_close_watched(&relay->fd);
    }
    errno = relay->first_error;
    return failure_from_errno(failure, "cannot connect to port %u in the VM", port);
}

static bool relay_input(Stream *stream, Relay *relay, Failure *failure)
{
    while (!relay->input_done) {
        if (!bytes_drain(&relay->input, relay->fd)) {
            /* A service that has stopped reading may still have an answer waiting. */
            relay->input_done = errno != EAGAIN;
            relay->broken = relay->input_done ? errno : 0;
            return true;
        }
        const Agent__Data *data;
        Received received =
            stream_receive(stream, &agent__data__descriptor, (const void **)&data, failure);
        if (received == RECEIVED_MESSAGE) {
            relay->input = data->data;
            relay->input_bytes += data->data.len;
        } else if (received == RECEIVED_CLOSE) {
            shutdown(relay->fd, SHUT_WR);
            relay->input_done = true;
        } else {
            return received == RECEIVED_NOTHING;
        }
    }
    return true;
}

static void relay_output(Stream *stream, Relay *relay)
{
    static uint8_t buffer[STREAM_CHUNK_BYTES];
    while (!relay->output_done && stream_is_writable(stream)) {
        ssize_t size = read(relay->fd, buffer, sizeof buffer);
        if (size < 0 && errno == EAGAIN)
            return;
        if (size > 0) {
            relay_send(stream, buffer, size);
            continue;
        }
        relay->output_done = true;
        if (size < 0)
            relay->broken = errno;
        else if (relay->broken != ECONNRESET)
            stream_close_output(stream);
    }
}

/* Closing the socket any sooner could lose input: if the service then sent anything, the kernel
 * would reset the connection, and drop what it had yet to deliver. The acknowledgement of our FIN
 * wakes us. */
static void relay_confirm(Stream *stream, Relay *relay)
{
    int unacknowledged;
    if (!stream->request->connect->confirm || relay->confirmed ||
        !(relay->input_done || relay->broken) || ioctl(relay->fd, SIOCOUTQ, &unacknowledged) < 0 ||
        unacknowledged > 0)
        return;
    relay->confirmed = true;
    Agent__Data data = AGENT__DATA__INIT;
    data.delivered_bytes = relay->input_bytes - relay->input.len;
    if (data.delivered_bytes > 0)
        stream_send(stream, &data.base);
}

static bool relay_move(Stream *stream, Relay *relay, Failure *failure)
{
    if (!relay_input(stream, relay, failure))
        return false;
    relay_output(stream, relay);
    relay_confirm(stream, relay);
    errno = relay->broken;
    return !(relay->broken && relay->output_done) ||
           failure_from_errno(failure, "lost the connection to port %u in the VM",
                              stream->request->connect->port);
}

void connect_step(Stream *stream)
{
    Relay *relay = stream->state;
    if (!relay) {
        relay = allocated(malloc(sizeof *relay));
        *relay = (Relay){.fd = -1};
        stream->state = relay;
        stream->free_state = relay_free;
    }
    Failure failure;
    if ((!relay->connected && !relay_connect(stream, relay, &failure)) ||
        (relay->connected && !relay_move(stream, relay, &failure)))
        stream_finish(stream, &failure);
    else if (relay->input_done && relay->output_done)
        stream_finish(stream, NULL);
}
