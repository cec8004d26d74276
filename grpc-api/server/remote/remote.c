#include "grpc-api/server/remote/remote.h"

#include <unistd.h>

#include "engine/operations/status/status.h"
#include "grpc-api/server/remote/rights.h"

static Status admit(const char *path, const char *authorization, char **name, void *data)
{
    const Daemon *daemon = data;
    const char *text = bearer_of(authorization);
    Token token;
    if (!text || !tokens_find(daemon->remote->tokens, text, &token))
        return STATUS_UNAUTHENTICATED;
    *name = g_strdup(token.name);
    return !token.read_only || path_only_reads(path) ? STATUS_OK : STATUS_PERMISSION_DENIED;
}

static void observe(const char *path, Status status, uint64_t duration_us, void *daemon)
{
    metrics_note_call(((Daemon *)daemon)->remote->metrics, path, status, duration_us);
}

static char *render(const char *path, void *data)
{
    const Daemon *daemon = data;
    return g_str_equal(path, "/metrics") && !daemon->stopping
               ? metrics_render(daemon->remote->metrics, daemon->engine)
               : NULL;
}

static void on_accepted(int fd, void *data)
{
    const Daemon *daemon = data;
    if (daemon->stopping)
        close(fd);
    else
        server_adopt_stranger(daemon->server, fd);
}

static bool open_port(Remote *remote, Daemon *daemon, GError **error)
{
    const Settings *settings = engine_settings(daemon->engine);
    if (!*settings->listen)
        return true;
    g_autofree char *certificate = g_canonicalize_filename(settings->tls_certificate, daemon->home);
    g_autofree char *key = g_canonicalize_filename(settings->tls_key, daemon->home);
    g_autoptr(GError) cause = NULL;
    remote->port = tls_port_open(settings->listen, certificate, key, daemon->context, on_accepted,
                                 daemon, &cause);
    return remote->port || fail(error, TINE_ERROR_WRONG_STATE, "%s/" SETTINGS_FILE ": listen: %s",
                                daemon->home, cause->message);
}

Remote *remote_open(Daemon *daemon, GError **error)
{
    static const ServerHooks hooks = {admit, observe, render};
    Remote *remote = g_new(Remote, 1);
    *remote = (Remote){.tokens = tokens_open(daemon->home, error), .metrics = metrics_new()};
    if (!remote->tokens || !open_port(remote, daemon, error)) {
        remote_free(remote);
        return NULL;
    }
    server_set_hooks(daemon->server, &hooks, daemon);
    return remote;
}

void remote_free(Remote *remote)
{
    g_clear_pointer(&remote->port, tls_port_free);
    g_clear_pointer(&remote->tokens, tokens_free);
    metrics_free(remote->metrics);
    g_free(remote);
}
