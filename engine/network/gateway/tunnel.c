#include "engine/network/gateway/tunnel.h"

#include "cow-store/base/scope.h"
#include "engine/host/io/tcp-socket.h"
#include "engine/network/gateway/host-socket.h"
#include "engine/network/gateway/watch.h"
#include "engine/network/secrets/http/head.h"
#include "engine/network/secrets/interceptor.h"

enum {
    /* Longer than the minute that Squid tries a server for, so that its own answer comes first. */
    ANSWER_TIMEOUT_MS = 75 * 1000
};

typedef enum {
    STAGE_RESOLVING,
    STAGE_CONNECTING,
    STAGE_AWAITING_ANSWER,
} Stage;

struct Tunnel {
    GatewayContext *context;
    const Upstream *proxy;
    char *authority;
    uint16_t port;
    Stage stage;
    bool uses_plain_proxy; /* it refused CONNECT, so the next connection is for plain HTTP */
    Resolution addresses;  /* the proxy's */
    size_t tried;
    int fd;
    ByteQueue answer;
    Watch *watch;
    TunnelFunc done;
    void *data;
};

static void tunnel_close(Tunnel *tunnel)
{
    watch_set_fd(tunnel->watch, -1, 0);
    watch_set_timer(tunnel->watch, -1);
    fd_clear(&tunnel->fd);
}

/* This and tunnel_succeed() may free the tunnel. `what` follows the proxy's name. */
static void tunnel_fail(Tunnel *tunnel, const char *what, const char *detail)
{
    tunnel_close(tunnel);
    g_autofree char *proxy = tcp_endpoint_format(tunnel->proxy->host, tunnel->proxy->port);
    g_autofree char *error = g_strdup_printf("the proxy %s %s%s", proxy, what, detail);
    tunnel->done(&(TunnelResult){.fd = -1, .error = error}, tunnel->data);
}

static void tunnel_succeed(Tunnel *tunnel)
{
    const TunnelResult result = {.fd = g_steal_fd(&tunnel->fd),
                                 .uses_plain_proxy = tunnel->uses_plain_proxy};
    tunnel_close(tunnel);
    tunnel->done(&result, tunnel->data);
}

/* `failure` is the errno of the attempt before. */
static void tunnel_connect_next(Tunnel *tunnel, int failure)
{
    tunnel_close(tunnel);
    tunnel->stage = STAGE_CONNECTING;
    while (tunnel->fd < 0 && tunnel->tried < tunnel->addresses.count) {
        tunnel->fd = host_socket_connect(IPPROTO_TCP, &tunnel->addresses.addresses[tunnel->tried++],
                                         tunnel->proxy->port);
        failure = errno;
    }
    if (tunnel->fd < 0) {
        tunnel_fail(tunnel, "cannot be reached: ", g_strerror(failure));
        return;
    }
    watch_set_fd(tunnel->watch, tunnel->fd, G_IO_OUT);
    watch_set_timer(tunnel->watch, tunnel->tried < tunnel->addresses.count
                                       ? HOST_SOCKET_CONNECT_TIMEOUT_MS
                                       : ANSWER_TIMEOUT_MS);
}

static void on_resolved(const Resolution *resolution, void *data)
{
    Tunnel *tunnel = data;
    tunnel->addresses = *resolution;
    if (resolution->count == 0)
        tunnel_fail(tunnel, "cannot be reached: ", "the host cannot resolve its name");
    else
        tunnel_connect_next(tunnel, 0);
}

/* A new socket has room for the whole request. */
static void tunnel_ask(Tunnel *tunnel)
{
    g_autoptr(GString) request = g_string_new(NULL);
    g_string_printf(request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", tunnel->authority,
                    tunnel->authority);
    if (tunnel->proxy->credentials)
        g_string_append_printf(request, "Proxy-Authorization: Basic %s\r\n",
                               tunnel->proxy->credentials);
    g_string_append(request, "\r\n");
    if (send(tunnel->fd, request->str, request->len, MSG_NOSIGNAL) != (ssize_t)request->len) {
        tunnel_fail(tunnel, "closed the connection", "");
        return;
    }
    tunnel->stage = STAGE_AWAITING_ANSWER;
    watch_set_fd(tunnel->watch, tunnel->fd, G_IO_IN);
    watch_set_timer(tunnel->watch, ANSWER_TIMEOUT_MS);
}

static void tunnel_follow_status(Tunnel *tunnel, unsigned status)
{
    bool refuses_port = status == SOUP_STATUS_FORBIDDEN ||
                        status == SOUP_STATUS_METHOD_NOT_ALLOWED ||
                        status == SOUP_STATUS_NOT_IMPLEMENTED;
    if (SOUP_STATUS_IS_SUCCESSFUL(status)) {
        tunnel_succeed(tunnel);
    } else if (refuses_port && tunnel->port != HTTPS_PORT) {
        tunnel->uses_plain_proxy = true;
        tunnel->tried--;
        tunnel_connect_next(tunnel, 0);
    } else {
        g_autofree char *text = g_strdup_printf("%u %s", status, soup_status_get_phrase(status));
        tunnel_fail(tunnel, "answered ", text);
    }
}

/* It reads byte by byte, since what follows the answer is the server's, and stays in the socket. */
static void tunnel_read_answer(Tunnel *tunnel)
{
    g_auto(Head) head = {0};
    ParseStatus parsed = PARSE_INCOMPLETE;
    ssize_t size = 1;
    for (char byte; parsed == PARSE_INCOMPLETE && (size = recv(tunnel->fd, &byte, 1, 0)) == 1;) {
        byte_queue_append(&tunnel->answer, &byte, 1);
        if (byte == '\n' || tunnel->answer.size >= HEAD_BYTES_MAX)
            parsed = head_read(&head, SOUP_MESSAGE_HEADERS_RESPONSE, &tunnel->answer);
    }
    if (parsed == PARSE_DONE)
        tunnel_follow_status(tunnel, head.status);
    else if (parsed == PARSE_MALFORMED)
        tunnel_fail(tunnel, "did not answer in HTTP", "");
    else if (size == 0 || errno != EAGAIN)
        tunnel_fail(tunnel, "closed the connection", "");
}

static void on_ready(GIOCondition ready, void *data)
{
    Tunnel *tunnel = data;
    int failure = 0;
    switch (tunnel->stage) {
    case STAGE_RESOLVING:
        resolver_ask(tunnel->context->resolver, tunnel->proxy->host, DNS_TYPE_ADDRESS, on_resolved,
                     tunnel);
        break;
    case STAGE_CONNECTING:
        failure = ready ? host_socket_get_failure(tunnel->fd) : ETIMEDOUT;
        if (failure)
            tunnel_connect_next(tunnel, failure);
        else if (tunnel->uses_plain_proxy)
            tunnel_succeed(tunnel);
        else
            tunnel_ask(tunnel);
        break;
    case STAGE_AWAITING_ANSWER:
        if (ready)
            tunnel_read_answer(tunnel);
        else
            tunnel_fail(tunnel, "did not answer in time", "");
        break;
    }
}

Tunnel *tunnel_new(GatewayContext *context, const Upstream *proxy, const char *host, uint16_t port,
                   TunnelFunc done, void *data)
{
    Tunnel *tunnel = g_new(Tunnel, 1);
    *tunnel = (Tunnel){
        .context = context,
        .proxy = proxy,
        .authority = tcp_endpoint_format(host, port),
        .port = port,
        .fd = -1,
        .watch = watch_new(context->loop, on_ready, tunnel),
        .done = done,
        .data = data,
    };
    watch_set_timer(tunnel->watch, 0);
    return tunnel;
}

void tunnel_free(Tunnel *tunnel)
{
    resolver_forget(tunnel->context->resolver, tunnel);
    watch_free(tunnel->watch);
    fd_clear(&tunnel->fd);
    byte_queue_clear(&tunnel->answer);
    g_free(tunnel->authority);
    g_free(tunnel);
}
