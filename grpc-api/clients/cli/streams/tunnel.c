/* The callbacks only move bytes. After each iteration of the main loop, tunnel_advance() updates
 * the events that each tunnel polls for, or finds that it has ended. */
#include "grpc-api/clients/cli/streams/tunnel.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "cow-store/base/scope.h"
#include "engine/host/io/byte-queue.h"
#include "engine/host/io/listener.h"
#include "engine/host/io/peer.h"
#include "engine/host/io/tcp-socket.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"
#include "grpc-api/clients/common/signals.h"
#include "snapshot/memory/unix-socket.h"

#define UNIX_PREFIX "unix:"

enum {
    CHUNK_BYTES = 64 * 1024,
    MAX_QUEUED_BYTES = 256 * 1024,
};

struct Tunnels {
    char *vm;
    uint32_t port;
    char *address;
    const char *socket_path; /* in the address, or NULL */
    bool is_private;
    Listener *listener;
    GPtrArray *open;
    Rpc watch; /* it ends if the engine is lost */
};

typedef struct {
    GSource source;
    GIOCondition awaited;
    void *tag; /* NULL while that is nothing */
    int fd;
    Rpc rpc;
    ByteQueue output;
    bool client_is_done, guest_is_done, broken;
} Tunnel;

static bool on_response(const void *message, void *data, GError **error)
{
    const Tine__V1__ConnectResponse *response = message;
    Tunnel *tunnel = data;
    byte_queue_append(&tunnel->output, response->data.data, response->data.len);
    tunnel->guest_is_done |= response->eof;
    rpc_set_paused(&tunnel->rpc, tunnel->output.size >= MAX_QUEUED_BYTES);
    return true;
}

static void tunnel_read(Tunnel *tunnel)
{
    uint8_t chunk[CHUNK_BYTES];
    ssize_t size = recv(tunnel->fd, chunk, sizeof chunk, MSG_DONTWAIT);
    Tine__V1__ConnectRequest request = TINE__V1__CONNECT_REQUEST__INIT;
    request.data = (ProtobufCBinaryData){MAX(size, 0), chunk};
    if (size > 0)
        rpc_send(&tunnel->rpc, &request.base);
    else if (size == 0)
        rpc_close_input(&tunnel->rpc);
    tunnel->client_is_done = size == 0;
    tunnel->broken |= size < 0 && errno != EAGAIN;
}

static void tunnel_write(Tunnel *tunnel)
{
    ssize_t size = send(tunnel->fd, byte_queue_front(&tunnel->output), tunnel->output.size,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    tunnel->broken |= size < 0 && errno != EAGAIN;
    byte_queue_drop(&tunnel->output, MAX(size, 0));
    rpc_set_paused(&tunnel->rpc, tunnel->output.size >= MAX_QUEUED_BYTES);
}

static GIOCondition tunnel_wants(const Tunnel *tunnel)
{
    bool reads = tunnel->rpc.call && !tunnel->client_is_done && !rpc_is_congested(&tunnel->rpc);
    return (reads ? G_IO_IN : 0) | (tunnel->output.size > 0 ? G_IO_OUT : 0);
}

static gboolean tunnel_dispatch(GSource *source, GSourceFunc callback, void *data)
{
    Tunnel *tunnel = (Tunnel *)source;
    GIOCondition wanted = tunnel_wants(tunnel);
    if (wanted & G_IO_OUT)
        tunnel_write(tunnel);
    if (wanted & G_IO_IN)
        tunnel_read(tunnel);
    return G_SOURCE_CONTINUE;
}

static void tunnel_free(void *data)
{
    Tunnel *tunnel = data;
    g_source_destroy(&tunnel->source);
    if (tunnel->broken || tunnel->rpc.error)
        tcp_socket_reset(tunnel->fd);
    else
        close(tunnel->fd);
    g_clear_error(&tunnel->rpc.error);
    byte_queue_clear(&tunnel->output);
    g_source_unref(&tunnel->source);
}

/* False once it is over. */
static bool tunnel_advance(Tunnel *tunnel)
{
    const GError *failure = tunnel->rpc.error;
    if (tunnel->broken)
        rpc_abort(&tunnel->rpc, g_error_new_literal(TINE_ERROR, TINE_ERROR_CANCELLED, "reset"));
    if (!tunnel->rpc.call && (tunnel->broken || tunnel->output.size == 0)) {
        if (failure && !tunnel->broken)
            text_report("%s", failure->message);
        return false;
    }
    if (tunnel->guest_is_done && tunnel->output.size == 0) {
        shutdown(tunnel->fd, SHUT_WR);
        tunnel->guest_is_done = false;
    }
    GIOCondition wanted = tunnel->broken ? 0 : tunnel_wants(tunnel);
    if (wanted == tunnel->awaited)
        return true;
    tunnel->awaited = wanted;
    if (tunnel->tag)
        g_source_remove_unix_fd(&tunnel->source, tunnel->tag);
    tunnel->tag = wanted ? g_source_add_unix_fd(&tunnel->source, tunnel->fd, wanted) : NULL;
    return true;
}

static void on_accepted(int fd, void *data)
{
    static GSourceFuncs functions = {.dispatch = tunnel_dispatch};
    Tunnels *tunnels = data;
    if ((tunnels->is_private && !tcp_owner_is_trusted(fd)) ||
        (tunnels->socket_path && !peer_check(fd, NULL))) {
        tcp_socket_reset(fd);
        return;
    }
    Tunnel *tunnel = (Tunnel *)g_source_new(&functions, sizeof *tunnel);
    tunnel->fd = fd;
    tunnel->rpc = (Rpc){.receive = on_response, .data = tunnel};
    g_source_attach(&tunnel->source, NULL);
    Tine__V1__ConnectRequest request = TINE__V1__CONNECT_REQUEST__INIT;
    request.vm = tunnels->vm;
    request.port = tunnels->port;
    rpc_open(&tunnel->rpc, PORTS, "Connect", &request.base, &tunnel->rpc.error);
    g_ptr_array_add(tunnels->open, tunnel);
}

static void remove_socket(void *path)
{
    unlink(path);
}

static int listen_on_socket(Tunnels *tunnels, const char *address, GError **error)
{
    const char *path = address + strlen(UNIX_PREFIX);
    struct stat status;
    if (lstat(path, &status) == 0) {
        fail(error, TINE_ERROR_EXISTS, "%s already exists; remove it or choose another path", path);
        return -1;
    }
    int fd = unix_socket_listen(path, 0600, error);
    if (fd < 0)
        return -1;
    tunnels->address = g_strdup(address);
    tunnels->socket_path = tunnels->address + strlen(UNIX_PREFIX);
    signal_cleanup_set(remove_socket, (void *)tunnels->socket_path);
    return fd;
}

static int listen_on_port(Tunnels *tunnels, const char *address, GError **error)
{
    tunnels->is_private = !address;
    auto_fd int fd = tcp_socket_listen(address ?: "127.0.0.1:0", error);
    if (fd >= 0 && (address || tcp_owner_check_support(fd, error)))
        tunnels->address = tcp_socket_get_address(fd, error);
    return tunnels->address ? g_steal_fd(&fd) : -1;
}

/* The first message of the audit watch shows that the VM exists. The later ones are ignored. */
static bool on_events(const void *events, void *has_answered, GError **error)
{
    *(bool *)has_answered = true;
    return true;
}

static bool watch_engine(Tunnels *tunnels, GError **error)
{
    static bool has_answered;
    Tine__V1__WatchAuditRequest request = TINE__V1__WATCH_AUDIT_REQUEST__INIT;
    request.vm = tunnels->vm;
    tunnels->watch = (Rpc){.receive = on_events, .data = &has_answered};
    if (!rpc_ask(&tunnels->watch, AUDIT, "Watch", &request.base, error))
        return false;
    while (tunnels->watch.call && !has_answered)
        g_main_context_iteration(NULL, true);
    return has_answered || rpc_finish(&tunnels->watch, error);
}

Tunnels *tunnels_open(char *vm, uint32_t port, const char *address, GError **error)
{
    g_autoptr(Tunnels) tunnels = g_new(Tunnels, 1);
    *tunnels =
        (Tunnels){.vm = vm, .port = port, .open = g_ptr_array_new_with_free_func(tunnel_free)};
    if (!watch_engine(tunnels, error))
        return NULL;
    int fd = address && g_str_has_prefix(address, UNIX_PREFIX)
                 ? listen_on_socket(tunnels, address, error)
                 : listen_on_port(tunnels, address, error);
    if (fd < 0)
        return NULL;
    tunnels->listener = listener_new(fd, NULL, on_accepted, tunnels);
    return g_steal_pointer(&tunnels);
}

void tunnels_free(Tunnels *tunnels)
{
    g_clear_pointer(&tunnels->listener, listener_free);
    if (tunnels->socket_path) {
        remove_socket((void *)tunnels->socket_path);
        signal_cleanup_set(NULL, NULL);
    }
    rpc_disconnect(); /* which ends every call */
    rpc_clear(&tunnels->watch);
    g_ptr_array_unref(tunnels->open);
    g_free(tunnels->address);
    g_free(tunnels);
}

char *tunnels_address(const Tunnels *tunnels)
{
    return tunnels->address;
}

bool tunnels_serve(Tunnels *tunnels, GError **error)
{
    while (tunnels->watch.call) {
        g_main_context_iteration(NULL, true);
        for (unsigned i = tunnels->open->len; i-- > 0;)
            if (!tunnel_advance(tunnels->open->pdata[i]))
                g_ptr_array_remove_index_fast(tunnels->open, i);
    }
    return rpc_finish(&tunnels->watch, error) &&
           fail(error, TINE_ERROR_UNAVAILABLE, "the engine has ended the forward");
}
