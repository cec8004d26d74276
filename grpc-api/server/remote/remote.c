#include "grpc-api/server/remote/remote.h"

#include <unistd.h>

#include "engine/operations/status/status.h"
#include "grpc-api/server/remote/metrics.h"
#include "grpc-api/server/remote/tls-listener.h"

#define SCHEME "Bearer "

struct Remote {
    Daemon *daemon;
    Metrics *metrics;
    TlsListener *listener; /* NULL unless the settings ask for one */
};

/* What a read-only token may call. Nothing here starts or wakes a VM, or gives what is in a guest's
 * memory, disk or packets. A method that is added later needs a full token until it is listed. */
static const char *const read_only_paths[] = {
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    "/metrics",
    "/tine.v1.Audit/ListDenials",
    "/tine.v1.Audit/Read",
    "/tine.v1.Audit/Watch",
    "/tine.v1.Engine/GetStatus",
    "/tine.v1.Pools/List",
    "/tine.v1.Secrets/List",
    "/tine.v1.Upkeep/Measure",
    "/tine.v1.Vms/Inspect",
    "/tine.v1.Vms/List",
    NULL,
};

/* The token in an `authorization` header, or NULL. The header may be NULL too. */
static const char *bearer_of(const char *authorization)
{
    return authorization && g_ascii_strncasecmp(authorization, SCHEME, strlen(SCHEME)) == 0
               ? authorization + strlen(SCHEME)
               : NULL;
}

static Status authorize(const char *path, const char *authorization, char **name, void *data)
{
    const Remote *remote = data;
    const char *text = bearer_of(authorization);
    Token token;
    if (!text || !tokens_find(remote->daemon->tokens, text, &token))
        return STATUS_UNAUTHENTICATED;
    *name = g_strdup(token.name);
    bool allowed = !token.read_only || g_strv_contains(read_only_paths, path);
    return allowed ? STATUS_OK : STATUS_PERMISSION_DENIED;
}

static void on_call_ended(const char *path, Status status, uint64_t duration_us, void *data)
{
    const Remote *remote = data;
    metrics_note_call(remote->metrics, path, status, duration_us);
}

static char *get_page(const char *path, void *data)
{
    const Remote *remote = data;
    return g_str_equal(path, "/metrics") && !remote->daemon->stopping
               ? metrics_render(remote->metrics, remote->daemon->engine)
               : NULL;
}

static void on_accepted(int fd, void *data)
{
    const Daemon *daemon = data;
    if (daemon->stopping)
        close(fd);
    else
        server_add_remote(daemon->server, fd);
}

static bool listen_if_configured(Remote *remote, Daemon *daemon, GError **error)
{
    const Settings *settings = engine_settings(daemon->engine);
    if (!*settings->listen)
        return true;
    g_autofree char *certificate = g_canonicalize_filename(settings->tls_certificate, daemon->home);
    g_autofree char *key = g_canonicalize_filename(settings->tls_key, daemon->home);
    g_autoptr(GError) cause = NULL;
    remote->listener = tls_listener_open(settings->listen, certificate, key, daemon->context,
                                         on_accepted, daemon, &cause);
    if (!remote->listener)
        return fail(error, TINE_ERROR_WRONG_STATE, "%s/" SETTINGS_FILE ": listen: %s", daemon->home,
                    cause->message);
    daemon->listen_address = tls_listener_address(remote->listener);
    return true;
}

Remote *remote_open(Daemon *daemon, GError **error)
{
    static const ServerHooks hooks = {authorize, on_call_ended, get_page};
    Remote *remote = g_new(Remote, 1);
    *remote = (Remote){.daemon = daemon, .metrics = metrics_new()};
    if (!listen_if_configured(remote, daemon, error)) {
        remote_free(remote);
        return NULL;
    }
    server_set_hooks(daemon->server, &hooks, remote);
    return remote;
}

void remote_stop_listening(Remote *remote)
{
    if (remote->listener)
        tls_listener_stop(remote->listener);
}

void remote_free(Remote *remote)
{
    g_clear_pointer(&remote->listener, tls_listener_free);
    metrics_free(remote->metrics);
    g_free(remote);
}
