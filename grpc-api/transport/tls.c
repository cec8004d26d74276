#include "grpc-api/transport/tls.h"

#include <errno.h>
#include <glib-unix.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

enum {
    HANDSHAKE_SILENCE_S = 30,
    /* So that the kernel notices a peer that has vanished. */
    QUIET_S = 60,
    PROBE_INTERVAL_S = 10,
    /* For the peer to read what is left, once the inside has hung up. */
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
    const struct timeval silence = {.tv_sec = HANDSHAKE_SILENCE_S};
    g_unix_set_fd_nonblocking(fd, false, NULL);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &silence, sizeof silence);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &silence, sizeof silence);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){QUIET_S}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){PROBE_INTERVAL_S}, sizeof(int));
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
    Buffer inward, outward;
    /* What a round has come to. */
    struct pollfd outside, inside;
    bool moved;
} Pump;

/* Whether a read or write that gave `result` has only to wait. */
static bool outside_awaits(Pump *pump, int result)
{
    int reason = SSL_get_error(pump->tls, result);
    pump->outside.events |= reason == SSL_ERROR_WANT_WRITE ? POLLOUT : POLLIN;
    return reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_WANT_WRITE;
}

/* These two return false at the end. */

static bool move_inward(Pump *pump)
{
    Buffer *buffer = &pump->inward;
    if (buffer->start == buffer->end) {
        int size = SSL_read(pump->tls, buffer->bytes, sizeof buffer->bytes);
        if (size <= 0)
            return outside_awaits(pump, size);
        buffer->start = 0;
        buffer->end = size;
    }
    ssize_t sent = send(pump->inside.fd, buffer->bytes + buffer->start, buffer->end - buffer->start,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) {
        pump->inside.events |= POLLOUT;
        return true;
    }
    /* An inside that has hung up may have answered first, so the end is left to reading. */
    buffer->start = sent < 0 ? buffer->end : buffer->start + (int)sent;
    pump->moved = true;
    return true;
}

static bool move_outward(Pump *pump)
{
    Buffer *buffer = &pump->outward;
    if (buffer->start == buffer->end) {
        ssize_t size = recv(pump->inside.fd, buffer->bytes, sizeof buffer->bytes, MSG_DONTWAIT);
        if (size == 0)
            SSL_shutdown(pump->tls);
        if (size <= 0) {
            pump->inside.events |= POLLIN;
            return size < 0 && errno == EAGAIN;
        }
        buffer->start = 0;
        buffer->end = (int)size;
    }
    int sent = SSL_write(pump->tls, buffer->bytes + buffer->start, buffer->end - buffer->start);
    if (sent <= 0)
        return outside_awaits(pump, sent);
    buffer->start += sent;
    pump->moved = true;
    return true;
}

void tls_pump(SSL *tls, int inside_fd)
{
    g_autofree Pump *pump = g_new0(Pump, 1);
    pump->tls = tls;
    g_unix_set_fd_nonblocking(SSL_get_fd(tls), true, NULL);
    for (int64_t deadline_us = INT64_MAX; g_get_monotonic_time() < deadline_us;) {
        pump->outside = (struct pollfd){.fd = SSL_get_fd(tls)};
        pump->inside = (struct pollfd){.fd = inside_fd};
        pump->moved = false;
        if (!move_inward(pump) || !move_outward(pump))
            return;

        /* A hang-up is reported unasked, and for ever. */
        bool hung_up = deadline_us != INT64_MAX;
        struct pollfd awaited[] = {pump->outside, pump->inside};
        if (!awaited[0].events)
            awaited[0].fd = -1;
        if (hung_up)
            awaited[1].fd = -1;
        poll(awaited, 2, pump->moved ? 0 : hung_up ? LAST_BYTES_MS : -1);
        if (awaited[1].revents & POLLHUP)
            deadline_us = g_get_monotonic_time() + LAST_BYTES_MS * G_TIME_SPAN_MILLISECOND;
    }
}
