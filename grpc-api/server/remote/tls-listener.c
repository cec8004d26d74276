#include "grpc-api/server/remote/tls-listener.h"

#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "cow-store/base/task.h"
#include "engine/host/io/loop.h"
#include "engine/host/io/tcp-socket.h"
#include "grpc-api/transport/tls.h"

enum {
    /* Beyond this the oldest is dropped, so that silent clients cannot keep the others out. */
    MAX_HANDSHAKES = 256,
    CLOSING_MS = 500,
};

typedef struct {
    ListenerAcceptFunc accepted;
    void *data;
    int fd;
} AcceptEvent;

struct TlsListener {
    char *address;
    SSL_CTX *context;
    GMainContext *loop;
    AcceptEvent event; /* a template, without a descriptor */
    Listener *tcp;

    pthread_mutex_t lock; /* guards the rest; no other is taken inside it */
    Condition connection_ended;
    GQueue connections;
    GQueue handshaking; /* a subset of them, oldest first */
};

typedef struct {
    TlsListener *listener;
    int fd;
} TlsConnection;

/* With the lock held. The connection's thread then ends. */
static void connection_shut_down(void *connection, void *unused)
{
    shutdown(((TlsConnection *)connection)->fd, SHUT_RDWR);
}

static void connection_free(TlsConnection *connection)
{
    TlsListener *listener = connection->listener;
    LOCK_SCOPE(&listener->lock);
    g_queue_remove(&listener->handshaking, connection);
    g_queue_remove(&listener->connections, connection);
    close(connection->fd);
    g_free(connection);
    condition_broadcast(&listener->connection_ended);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TlsConnection, connection_free)

static void accept_event_deliver(void *data)
{
    g_autofree AcceptEvent *event = data;
    event->accepted(event->fd, event->data);
}

static void *connection_serve(void *data)
{
    g_autoptr(TlsConnection) connection = data;
    TlsListener *listener = connection->listener;
    g_autoptr(SSL) tls = tls_new(listener->context, connection->fd);
    int ends[2];
    if (SSL_accept(tls) != 1 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return NULL;
    pthread_mutex_lock(&listener->lock);
    g_queue_remove(&listener->handshaking, connection);
    pthread_mutex_unlock(&listener->lock);

    AcceptEvent *event = g_memdup2(&listener->event, sizeof *event);
    event->fd = ends[1];
    loop_post(listener->loop, accept_event_deliver, event);
    tls_pump(tls, ends[0]);
    close(ends[0]);
    return NULL;
}

static void on_connected(int fd, void *data)
{
    TlsListener *listener = data;
    TlsConnection *connection = g_new(TlsConnection, 1);
    *connection = (TlsConnection){listener, fd};
    pthread_mutex_lock(&listener->lock);
    if (listener->handshaking.length == MAX_HANDSHAKES)
        connection_shut_down(g_queue_pop_head(&listener->handshaking), NULL);
    g_queue_push_tail(&listener->handshaking, connection);
    g_queue_push_tail(&listener->connections, connection);
    pthread_mutex_unlock(&listener->lock);

    pthread_t thread;
    if (pthread_create(&thread, NULL, connection_serve, connection) == 0)
        pthread_detach(thread);
    else
        connection_free(connection);
}

static int choose_protocol(SSL *tls, const uint8_t **chosen, uint8_t *length,
                           const uint8_t *offered, unsigned size, void *unused)
{
    return SSL_select_next_proto((uint8_t **)chosen, length, (const uint8_t *)TLS_PROTOCOL,
                                 strlen(TLS_PROTOCOL), offered, size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *context_load(const char *certificate_path, const char *key_path, GError **error)
{
    g_autoptr(SSL_CTX) context = tls_context_new(TLS_server_method());
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* there is nobody to ask for one */
    if (!SSL_CTX_use_certificate_chain_file(context, certificate_path))
        fail(error, TINE_ERROR_INVALID, "cannot use the certificate %s: %s", certificate_path,
             tls_reason());
    else if (!SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) ||
             !SSL_CTX_check_private_key(context))
        fail(error, TINE_ERROR_INVALID, "cannot use the key %s: %s", key_path, tls_reason());
    else
        return g_steal_pointer(&context);
    return NULL;
}

TlsListener *tls_listener_open(const char *address, const char *certificate_path,
                               const char *key_path, GMainContext *loop,
                               ListenerAcceptFunc accepted, void *data, GError **error)
{
    g_autoptr(SSL_CTX) context = context_load(certificate_path, key_path, error);
    int fd = context ? tcp_socket_listen(address, error) : -1;
    if (fd < 0)
        return NULL;
    TlsListener *listener = g_new(TlsListener, 1);
    *listener = (TlsListener){
        .address = tcp_socket_get_address(fd, NULL) ?: g_strdup(address),
        .context = g_steal_pointer(&context),
        .loop = loop,
        .event = {accepted, data, -1},
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    listener->tcp = listener_new(fd, loop, on_connected, listener);
    return listener;
}

const char *tls_listener_address(const TlsListener *listener)
{
    return listener->address;
}

void tls_listener_stop(TlsListener *listener)
{
    g_clear_pointer(&listener->tcp, listener_free);
}

static void connections_close(TlsListener *listener)
{
    LOCK_SCOPE(&listener->lock);
    g_queue_foreach(&listener->handshaking, connection_shut_down, NULL);
    int64_t deadline_us = g_get_monotonic_time() + CLOSING_MS * INT64_C(1000);
    while (listener->connections.length > 0 && g_get_monotonic_time() < deadline_us)
        condition_wait(&listener->connection_ended, &listener->lock, NULL, deadline_us);
    g_queue_foreach(&listener->connections, connection_shut_down, NULL);
    while (listener->connections.length > 0)
        condition_wait(&listener->connection_ended, &listener->lock, NULL, TIME_NEVER);
}

void tls_listener_free(TlsListener *listener)
{
    tls_listener_stop(listener);
    connections_close(listener);
    SSL_CTX_free(listener->context);
    g_free(listener->address);
    g_free(listener);
}
