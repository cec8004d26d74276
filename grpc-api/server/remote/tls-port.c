#include "grpc-api/server/remote/tls-port.h"

#include <sys/socket.h>

#include "engine/host/io/loop.h"
#include "cow-store/base/scope.h"
#include "engine/host/io/tcp-socket.h"
#include "engine/host/deadline.h"
#include "grpc-api/transport/tls.h"

enum {
    /* Beyond this the oldest gives way, so that idle strangers keep nobody out. */
    MAX_HANDSHAKES = 256,
    CLOSING_MS = 500,
};

typedef struct {
    ListenerAcceptFunc accepted;
    void *data;
    int fd;
} Arrival;

struct TlsPort {
    char *address;
    SSL_CTX *context;
    GMainContext *loop;
    Arrival arrival; /* without its descriptor */
    Listener *listener;

    pthread_mutex_t lock;
    pthread_cond_t passed;
    GQueue passages;
    GQueue greeting; /* those still shaking hands, oldest first */
};

typedef struct {
    TlsPort *port;
    int fd;
} Passage;

/* With the lock. Its thread then ends. */
static void passage_cut(void *passage, void *unused)
{
    shutdown(((Passage *)passage)->fd, SHUT_RDWR);
}

static void passage_free(Passage *passage)
{
    TlsPort *port = passage->port;
    LOCK_SCOPE(&port->lock);
    g_queue_remove(&port->greeting, passage);
    g_queue_remove(&port->passages, passage);
    close(passage->fd);
    g_free(passage);
    pthread_cond_signal(&port->passed);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Passage, passage_free)

static void arrive(void *data)
{
    g_autofree Arrival *arrival = data;
    arrival->accepted(arrival->fd, arrival->data);
}

static void *passage_serve(void *data)
{
    g_autoptr(Passage) passage = data;
    TlsPort *port = passage->port;
    g_autoptr(SSL) tls = tls_new(port->context, passage->fd);
    int ends[2];
    if (SSL_accept(tls) != 1 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return NULL;
    pthread_mutex_lock(&port->lock);
    g_queue_remove(&port->greeting, passage);
    pthread_mutex_unlock(&port->lock);

    Arrival *arrival = g_memdup2(&port->arrival, sizeof *arrival);
    arrival->fd = ends[1];
    loop_post(port->loop, arrive, arrival);
    tls_pump(tls, ends[0]);
    close(ends[0]);
    return NULL;
}

static void on_connected(int fd, void *data)
{
    TlsPort *port = data;
    Passage *passage = g_new(Passage, 1);
    *passage = (Passage){port, fd};
    pthread_mutex_lock(&port->lock);
    if (port->greeting.length == MAX_HANDSHAKES)
        passage_cut(g_queue_pop_head(&port->greeting), NULL);
    g_queue_push_tail(&port->greeting, passage);
    g_queue_push_tail(&port->passages, passage);
    pthread_mutex_unlock(&port->lock);

    pthread_t thread;
    if (pthread_create(&thread, NULL, passage_serve, passage) == 0)
        pthread_detach(thread);
    else
        passage_free(passage);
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

TlsPort *tls_port_open(const char *address, const char *certificate_path, const char *key_path,
                       GMainContext *loop, ListenerAcceptFunc accepted, void *data, GError **error)
{
    g_autoptr(SSL_CTX) context = context_load(certificate_path, key_path, error);
    int fd = context ? tcp_socket_listen(address, error) : -1;
    if (fd < 0)
        return NULL;
    TlsPort *port = g_new(TlsPort, 1);
    *port = (TlsPort){
        .address = tcp_socket_get_address(fd, NULL) ?: g_strdup(address),
        .context = g_steal_pointer(&context),
        .loop = loop,
        .arrival = {accepted, data, -1},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .passed = PTHREAD_COND_INITIALIZER,
    };
    port->listener = listener_new(fd, loop, on_connected, port);
    return port;
}

const char *tls_port_address(const TlsPort *port)
{
    return port->address;
}

void tls_port_stop_listening(TlsPort *port)
{
    g_clear_pointer(&port->listener, listener_free);
}

static void await_passages(TlsPort *port)
{
    LOCK_SCOPE(&port->lock);
    g_queue_foreach(&port->greeting, passage_cut, NULL);
    struct timespec deadline = deadline_after(CLOSING_MS);
    while (port->passages.length > 0 && deadline_wait(&deadline, &port->passed, &port->lock))
        continue;
    g_queue_foreach(&port->passages, passage_cut, NULL);
    while (port->passages.length > 0)
        pthread_cond_wait(&port->passed, &port->lock);
}

void tls_port_free(TlsPort *port)
{
    tls_port_stop_listening(port);
    await_passages(port);
    SSL_CTX_free(port->context);
    g_free(port->address);
    g_free(port);
}
