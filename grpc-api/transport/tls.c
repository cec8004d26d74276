#include "grpc-api/transport/tls.h"

#include <errno.h>
#include <glib-unix.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

enum {
    HANDSHAKE_TIMEOUT_S = 30,
    /* So that the kernel notices a peer that has vanished. */
    KEEPALIVE_IDLE_S = 60,
    KEEPALIVE_INTERVAL_S = 10,
    /* For the peer to read what is left, once the plain socket has hung up. */
    LAST_BYTES_MS = 20 * 1000,
    BUFFER_BYTES = 64 * 1024,
};

SSL_CTX *tls_context_new(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context)
        g_error("OpenSSL cannot start: %s", tls_reason());
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
    return context;
}

SSL *tls_new(SSL_CTX *context, int fd)
{
    const struct timeval timeout = {.tv_sec = HANDSHAKE_TIMEOUT_S};
    g_unix_set_fd_nonblocking(fd, false, NULL);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_IDLE_S}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){KEEPALIVE_INTERVAL_S}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    SSL *tls = SSL_new(context);
    if (!tls || !SSL_set_fd(tls, fd))
        g_error("out of memory for TLS");
    return tls;
}

const char *tls_reason(void)
{
    unsigned long code = ERR_get_error();
    ERR_clear_error();
    if (ERR_SYSTEM_ERROR(code))
        return g_strerror(ERR_GET_REASON(code));
    return ERR_reason_error_string(code) ?: "the other end fell silent or hung up";
}

typedef struct {
    uint8_t bytes[BUFFER_BYTES];
    int start, end;
} Buffer;

typedef struct {
    SSL *tls;
    Buffer received, to_send;
    /* Reset for each pass of the loop: what to poll for, and whether any bytes moved. */
    struct pollfd encrypted, plain;
    bool moved;
} Pump;

/* Whether the SSL_read() or SSL_write() that gave `result` is to be tried again after a poll. */
static bool pump_should_retry(Pump *pump, int result)
{
    int reason = SSL_get_error(pump->tls, result);
    pump->encrypted.events |= reason == SSL_ERROR_WANT_WRITE ? POLLOUT : POLLIN;
    return reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_WANT_WRITE;
}

/* These two return false once their direction has ended. */

static bool pump_receive(Pump *pump)
{
    Buffer *buffer = &pump->received;
    if (buffer->start == buffer->end) {
        int size = SSL_read(pump->tls, buffer->bytes, sizeof buffer->bytes);
        if (size <= 0)
            return pump_should_retry(pump, size);
        buffer->start = 0;
        buffer->end = size;
    }
    ssize_t sent = send(pump->plain.fd, buffer->bytes + buffer->start, buffer->end - buffer->start,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) {
        pump->plain.events |= POLLOUT;
        return true;
    }
    /* The plain end may have answered before it hung up, so only a read ends the loop. */
    buffer->start = sent < 0 ? buffer->end : buffer->start + (int)sent;
    pump->moved = true;
    return true;
}

static bool pump_send(Pump *pump)
{
    Buffer *buffer = &pump->to_send;
    if (buffer->start == buffer->end) {
        ssize_t size = recv(pump->plain.fd, buffer->bytes, sizeof buffer->bytes, MSG_DONTWAIT);
        if (size == 0)
            SSL_shutdown(pump->tls);
        if (size <= 0) {
            pump->plain.events |= POLLIN;
            return size < 0 && errno == EAGAIN;
        }
        buffer->start = 0;
        buffer->end = (int)size;
    }
    int sent = SSL_write(pump->tls, buffer->bytes + buffer->start, buffer->end - buffer->start);
    if (sent <= 0)
        return pump_should_retry(pump, sent);
    buffer->start += sent;
    pump->moved = true;
    return true;
}

void tls_pump(SSL *tls, int plain_fd)
{
    g_autofree Pump *pump = g_new0(Pump, 1);
    pump->tls = tls;
    g_unix_set_fd_nonblocking(SSL_get_fd(tls), true, NULL);
    for (int64_t deadline_us = INT64_MAX; g_get_monotonic_time() < deadline_us;) {
        pump->encrypted = (struct pollfd){.fd = SSL_get_fd(tls)};
        pump->plain = (struct pollfd){.fd = plain_fd};
        pump->moved = false;
        if (!pump_receive(pump) || !pump_send(pump))
            return;

        /* poll() keeps reporting POLLHUP whatever `events` says, so leave such descriptors out. */
        bool hung_up = deadline_us != INT64_MAX;
        struct pollfd awaited[] = {pump->encrypted, pump->plain};
        if (!awaited[0].events)
            awaited[0].fd = -1;
        if (hung_up)
            awaited[1].fd = -1;
        poll(awaited, 2, pump->moved ? 0 : hung_up ? LAST_BYTES_MS : -1);
        if (awaited[1].revents & POLLHUP)
            deadline_us = g_get_monotonic_time() + LAST_BYTES_MS * G_TIME_SPAN_MILLISECOND;
    }
}
