/* forward: a host address for a guest's port. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/streams/tunnel.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/remote.h"
#include "grpc-api/clients/common/rpc/rpc.h"

#define UNIX_PREFIX "unix:"

static bool listen_check(const char *text, uint64_t *port, GError **error)
{
    const char *colon = strrchr(text, ':');
    bool valid =
        g_str_has_prefix(text, UNIX_PREFIX)
            ? text[strlen(UNIX_PREFIX)] != '\0'
            : colon != text && number_parse(colon ? colon + 1 : text, 0, 65535, port, NULL);
    return valid ||
           fail(error, TINE_ERROR_INVALID, "'%s' is not PORT, HOST:PORT or unix:PATH", text);
}

static void forward_print(const Invocation *invocation, const Tine__V1__Forward *forward)
{
    if (invocation_has(invocation, "json"))
        json_print(&forward->base);
    else
        text_print(forward->address);
}

/* What --listen means, or NULL without it. Free with g_free(). */
static char *listen_address(const Invocation *invocation)
{
    const char *given = invocation_text(invocation, "listen");
    if (!*given)
        return NULL;
    return !strchr(given, ':') || g_str_has_prefix(given, "localhost:")
               ? g_strdup_printf("127.0.0.1:%u", (unsigned)invocation_number(invocation, "listen"))
               : g_strdup(given);
}

static bool forward_through_tunnel(const Invocation *invocation, uint32_t port, GError **error)
{
    g_autofree char *address = listen_address(invocation);
    g_autoptr(Tunnels) tunnels = tunnels_open(invocation->arguments[0], port, address, error);
    if (!tunnels)
        return false;
    Tine__V1__Forward forward = TINE__V1__FORWARD__INIT;
    forward.port = port;
    forward.address = tunnels_address(tunnels);
    forward.shared = address && !g_str_has_prefix(address, UNIX_PREFIX);
    forward_print(invocation, &forward);
    fflush(stdout);
    text_report("the engine is remote, so this forward lasts until Ctrl-C");
    return tunnels_serve(tunnels, error);
}

static bool forward_on_tcp(Invocation *invocation, Tine__V1__AddForwardRequest request,
                           GError **error)
{
    g_autofree char *address = listen_address(invocation);
    if (address) {
        request.place_case = TINE__V1__ADD_FORWARD_REQUEST__PLACE_LISTEN;
        request.listen = address;
    }
    auto_message Tine__V1__Forward *forward = rpc_call(PORTS, "AddForward", &request.base, error);
    if (forward)
        forward_print(invocation, forward);
    return forward != NULL;
}

static bool fail_taken(const char *path, GError **error)
{
    return fail(error, TINE_ERROR_EXISTS, "%s already exists; remove it or choose another path",
                path);
}

/* Finds what would stop the link before the engine is asked, so that no forward is left behind. */
static bool link_check(const char *path, GError **error)
{
    struct stat status;
    if (lstat(path, &status) == 0)
        return S_ISLNK(status.st_mode) || fail_taken(path, error);
    g_autofree char *parent = g_path_get_dirname(path);
    if (errno != ENOENT || access(parent, W_OK | X_OK) < 0)
        return fail_errno(error, "cannot make %s", path);
    return true;
}

static bool link_make(const char *path, const char *target, GError **error)
{
    if (symlink(target, path) == 0)
        return true;
    if (errno != EEXIST)
        return fail_errno(error, "cannot make %s", path);
    g_autofree char *present = g_file_read_link(path, NULL);
    return g_strcmp0(present, target) == 0 || fail_taken(path, error);
}

/* No RPC takes a path on the host, so the socket is in the home, and `path` a symlink to it. */
static bool forward_on_socket(const Invocation *invocation, Tine__V1__AddForwardRequest request,
                              const char *path, GError **error)
{
    request.place_case = TINE__V1__ADD_FORWARD_REQUEST__PLACE_UNIX_SOCKET;
    request.unix_socket = true;
    if (!link_check(path, error))
        return false;
    auto_message Tine__V1__Forward *forward = rpc_call(PORTS, "AddForward", &request.base, error);
    if (!forward)
        return false;
    if (!g_str_has_prefix(forward->address, UNIX_PREFIX))
        return fail(error, TINE_ERROR_FAILED, "the engine gave %s, which is no Unix socket",
                    forward->address);
    if (!link_make(path, forward->address + strlen(UNIX_PREFIX), error))
        return false;
    Tine__V1__Forward linked = *forward;
    linked.address = invocation_text(invocation, "listen");
    forward_print(invocation, &linked);
    return true;
}

static bool forward_remove(Invocation *invocation, uint32_t port, GError **error)
{
    if (invocation_has(invocation, "listen"))
        return invocation_misuse(
            invocation, error, "--remove closes every forward of the port, and takes no --listen");
    Tine__V1__RemoveForwardRequest request = TINE__V1__REMOVE_FORWARD_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.port = port;
    g_autoptr(ProtobufCMessage) response = rpc_call(PORTS, "RemoveForward", &request.base, error);
    if (response && invocation_has(invocation, "json"))
        json_print(response);
    return response != NULL;
}

static bool forward_run(Invocation *invocation, GError **error)
{
    uint64_t port;
    if (!number_parse(invocation->arguments[1], 1, 65535, &port, NULL))
        return invocation_misuse(invocation, error, "'%s' is not a port from 1 to 65535",
                                 invocation->arguments[1]);
    if (invocation_has(invocation, "remove"))
        return forward_remove(invocation, (uint32_t)port, error);
    if (engine_is_remote())
        return forward_through_tunnel(invocation, (uint32_t)port, error);

    Tine__V1__AddForwardRequest request = TINE__V1__ADD_FORWARD_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.port = (uint32_t)port;
    const char *listen = invocation_text(invocation, "listen");
    if (g_str_has_prefix(listen, UNIX_PREFIX))
        return forward_on_socket(invocation, request, listen + strlen(UNIX_PREFIX), error);
    return forward_on_tcp(invocation, request, error);
}

const Command command_forward = {
    .name = "forward",
    .arguments = "VM PORT",
    .summary = "Print a lasting host address that leads to a guest's TCP port",
    .example = "curl \"http://$(tine forward dev 8080)/\"",
    .options = OPTIONS(OPTION("listen", 0, "ADDR",
                              "PORT or HOST:PORT, open to other users; or unix:PATH", listen_check),
                       OPTION("remove", 0, NULL, "Close every forward of the port"), &option_json),
    .least_arguments = 2,
    .most_arguments = 2,
    .run = forward_run,
};
