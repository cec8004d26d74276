#include "engine/operations/replay/debugger.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "engine/host/io/tcp-socket.h"
#include "engine/network/forward/forward.h"
#include "engine/operations/replay/stream-copy.h"

#define EXITED_PACKET "$W00#b7"

struct Debugger {
    int listening_fd;
    char *address;
    uint16_t port;
    bool attached;
    StreamCopy requests, replies;
};

Debugger *debugger_listen(uint32_t port, GError **error)
{
    if (port > UINT16_MAX) {
        fail(error, TINE_ERROR_INVALID, "%u is not a port", port);
        return NULL;
    }
    g_autofree char *wanted = g_strdup_printf("127.0.0.1:%u", port);
    auto_fd int fd = tcp_socket_listen(wanted, error);
    char *address =
        fd >= 0 && tcp_owner_check_support(fd, error) ? tcp_socket_get_address(fd, error) : NULL;
    if (!address)
        return NULL;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    Debugger *debugger = g_new(Debugger, 1);
    *debugger = (Debugger){
        .listening_fd = g_steal_fd(&fd), .address = address, .port = private_port_claim(address)};
    return debugger;
}

static void detach(Debugger *debugger)
{
    close(debugger->requests.from);
    close(debugger->requests.to);
    debugger->attached = false;
}

void debugger_free(Debugger *debugger)
{
    if (debugger->attached) {
        send(debugger->replies.to, EXITED_PACKET, strlen(EXITED_PACKET), MSG_NOSIGNAL);
        detach(debugger);
    }
    close(debugger->listening_fd);
    private_port_release(debugger->port);
    g_free(debugger->address);
    g_free(debugger);
}

const char *debugger_address(const Debugger *debugger)
{
    return debugger->address;
}

void debugger_watch(const Debugger *debugger, struct pollfd watches[DEBUGGER_WATCHES])
{
    const struct pollfd listening = {.fd = debugger->listening_fd, .events = POLLIN};
    watches[0] = debugger->attached ? stream_copy_watch(&debugger->requests) : listening;
    watches[1] = debugger->attached ? stream_copy_watch(&debugger->replies) : listening;
}

static void attach(Debugger *debugger, Machine *machine)
{
    auto_fd int client = accept4(debugger->listening_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    uid_t owner;
    if (client < 0 || !tcp_owner_find(client, &owner) || owner != geteuid())
        return;
    int stub = machine_connect(machine, DOMAIN_DEBUGGER_SOCKET, NULL);
    if (stub < 0)
        return;
    fcntl(stub, F_SETFL, O_NONBLOCK);
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    debugger->requests = (StreamCopy){.from = client, .to = stub};
    debugger->replies = (StreamCopy){.from = stub, .to = g_steal_fd(&client)};
    debugger->attached = true;
}

void debugger_serve(Debugger *debugger, Machine *machine)
{
    size_t fresh;
    if (!debugger->attached)
        attach(debugger, machine);
    else if (!stream_copy_advance(&debugger->requests, &fresh) ||
             !stream_copy_advance(&debugger->replies, &fresh))
        detach(debugger);
}
