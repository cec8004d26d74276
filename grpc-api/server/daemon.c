#include "grpc-api/server/daemon.h"

#include "cow-store/base/file.h"
#include "engine/host/io/peer.h"
#include "cow-store/base/scope.h"
#include "snapshot/memory/unix-socket.h"
#include "grpc-api/transport/home.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"
#include "grpc-api/server/errand.h"
#include "grpc-api/server/remote/remote.h"
#include "grpc-api/server/service.h"

enum {
    /* How long clients get to read their last answers. */
    FAREWELL_MS = 2000,
    HOME_CHECK_S = 1,
};

typedef struct {
    LoopFunc work;
    LoopFunc done;
    void *data;
} Work;

static void work_run(void *data, void *context)
{
    g_autofree Work *work = data;
    work->work(work->data);
    loop_post(context, work->done, work->data);
}

/* Where no more threads can be had, work waits for those that there are. */
void daemon_delegate(Daemon *daemon, LoopFunc work, LoopFunc done, void *data)
{
    g_thread_pool_push(daemon->workers, g_memdup2(&(Work){work, done, data}, sizeof(Work)), NULL);
}

/* Opening or closing the engine, which blocks and needs the loop meanwhile. */
typedef struct {
    Daemon *daemon;
    Engine *engine;
    GError **error;
    bool done;
} Transition;

static void transition_open(void *data)
{
    Transition *transition = data;
    Daemon *daemon = transition->daemon;
    transition->engine = engine_open(daemon->home, daemon->context, transition->error);
}

static void transition_close(void *data)
{
    Transition *transition = data;
    engine_close(transition->daemon->engine);
}

static void transition_done(void *data)
{
    Transition *transition = data;
    transition->daemon->engine = transition->engine;
    transition->done = true;
}

static void transition_run(Daemon *daemon, LoopFunc work, GError **error)
{
    Transition transition = {.daemon = daemon, .error = error};
    daemon_delegate(daemon, work, transition_done, &transition);
    while (!transition.done)
        g_main_context_iteration(daemon->context, TRUE);
}

Daemon *daemon_new(const char *home)
{
    Daemon *daemon = g_new0(Daemon, 1);
    daemon->home = g_strdup(home);
    daemon->socket_path = home_socket_path(home);
    daemon->context = g_main_context_new();
    g_main_context_acquire(daemon->context);
    daemon->server = server_new(daemon->context);
    daemon->routes = g_ptr_array_new_with_free_func(g_free);
    daemon->workers = g_thread_pool_new(work_run, daemon->context, -1, false, NULL);
    daemon->shutdown_calls = g_ptr_array_new();
    daemon->handover = (Handover){NULL, -1, -1};
    services_route(daemon);
    return daemon;
}

void daemon_free(Daemon *daemon)
{
    daemon->stopping = true;
    server_free(daemon->server);
    g_clear_pointer(&daemon->remote, remote_free);
    g_thread_pool_free(daemon->workers, false, true);
    /* What was closed on other threads is freed on this one. */
    while (g_main_context_iteration(daemon->context, FALSE))
        continue;
    g_main_context_release(daemon->context);
    g_main_context_unref(daemon->context);
    g_ptr_array_unref(daemon->routes);
    g_ptr_array_unref(daemon->shutdown_calls);
    g_free(daemon->socket_path);
    g_free(daemon->home);
    g_free(daemon);
}

/* Every path that the engine knows lies in its home, so it stops when that leaves its place. */
static bool home_is_in_place(Daemon *daemon)
{
    HomeState state = engine_home_state(daemon->engine);
    if (state == HOME_IN_PLACE || daemon->stopping)
        return state == HOME_IN_PLACE;
    daemon->stopping = true;
    if (state == HOME_MOVED)
        daemon->handover.home = engine_locate_home(daemon->engine);
    if (daemon->handover.home)
        g_message("the home is now %s; starting again there", daemon->handover.home);
    else
        g_message("the home has gone; %s", state == HOME_DELETED ? "ending its VMs" : "stopping");
    return false;
}

static void on_accepted(int fd, void *data)
{
    Daemon *daemon = data;
    if (!home_is_in_place(daemon) && daemon->handover.home) {
        daemon->handover.client_fd = fd;
        return;
    }
    g_autoptr(GError) error = NULL;
    if (peer_check(fd, &error)) {
        server_adopt(daemon->server, fd);
        return;
    }
    g_message("refused a client: %s", error->message);
    close(fd);
}

/* An empty file keeps an inode for the socket. An engine must be able to start on a full disk,
 * since only it can make room. */
static void spare_set(const Daemon *daemon, bool kept)
{
    g_autofree char *path = g_strconcat(daemon->socket_path, ".spare", NULL);
    if (kept)
        file_save(path, "", 0, NULL);
    else
        unlink(path);
}

static bool daemon_listen(Daemon *daemon, int inherited_fd, GError **error)
{
    spare_set(daemon, false);
    int fd =
        inherited_fd >= 0 ? inherited_fd : unix_socket_listen(daemon->socket_path, 0600, error);
    spare_set(daemon, true);
    if (fd < 0)
        return false;
    g_clear_pointer(&daemon->listener, listener_free);
    daemon->listener = listener_new(fd, daemon->context, on_accepted, daemon);
    return true;
}

/* Without its socket, the engine would keep the home for ever and serve nobody. */
static gboolean on_home_check(void *data)
{
    Daemon *daemon = data;
    if (home_is_in_place(daemon) && access(daemon->socket_path, F_OK) < 0 && errno == ENOENT &&
        daemon_listen(daemon, -1, NULL))
        g_message("%s was deleted, and has been made again", daemon->socket_path);
    return G_SOURCE_CONTINUE;
}

bool daemon_start(Daemon *daemon, const Handover *inherited, GError **error)
{
    transition_run(daemon, transition_open, error);
    if (!daemon->engine)
        return false;

    daemon->remote = remote_open(daemon, error);
    if (!daemon->remote || !daemon_listen(daemon, inherited->listener_fd, error)) {
        transition_run(daemon, transition_close, NULL);
        return false;
    }
    daemon->home_check = g_timeout_source_new_seconds(HOME_CHECK_S);
    g_source_set_callback(daemon->home_check, on_home_check, daemon, NULL);
    g_source_attach(daemon->home_check, daemon->context);
    if (inherited->client_fd >= 0)
        on_accepted(inherited->client_fd, daemon);
    return true;
}

static GError *stopping_error(void)
{
    return g_error_new_literal(TINE_ERROR, TINE_ERROR_UNAVAILABLE, "the engine was stopped");
}

void daemon_turn_away(Call *call)
{
    g_autoptr(GError) error = stopping_error();
    server_finish(call, error);
}

static gboolean on_farewell_over(void *over)
{
    *(bool *)over = true;
    return G_SOURCE_REMOVE;
}

static void clients_dismiss(Daemon *daemon)
{
    const Tine__V1__ShutdownResponse response = TINE__V1__SHUTDOWN_RESPONSE__INIT;
    for (unsigned i = 0; i < daemon->shutdown_calls->len; i++) {
        call_send(daemon->shutdown_calls->pdata[i], &response.base);
        server_finish(daemon->shutdown_calls->pdata[i], NULL);
    }
    g_autoptr(GError) error = stopping_error();
    server_finish_all(daemon->server, error);

    bool over = false;
    g_autoptr(GSource) timer = g_timeout_source_new(FAREWELL_MS);
    g_source_set_callback(timer, on_farewell_over, &over, NULL);
    g_source_attach(timer, daemon->context);
    while (!over && server_has_connections(daemon->server))
        g_main_context_iteration(daemon->context, TRUE);
    g_source_destroy(timer);
}

void daemon_run(Daemon *daemon)
{
    while (!daemon->stopping)
        g_main_context_iteration(daemon->context, TRUE);

    g_source_destroy(daemon->home_check);
    g_clear_pointer(&daemon->home_check, g_source_unref);
    /* While the home is in place and its lock is held, the socket cannot be another engine's. */
    bool in_place = engine_home_state(daemon->engine) == HOME_IN_PLACE;
    if (daemon->handover.home)
        daemon->handover.listener_fd = listener_copy_fd(daemon->listener);
    else if (in_place)
        unlink(daemon->socket_path);
    g_clear_pointer(&daemon->listener, listener_free);
    if (daemon->remote->port)
        tls_port_stop_listening(daemon->remote->port);
    server_drain(daemon->server);

    errands_cancel(daemon);
    while (daemon->errands.length > 0)
        g_main_context_iteration(daemon->context, TRUE);
    transition_run(daemon, transition_close, NULL);
    clients_dismiss(daemon);
    if (in_place)
        spare_set(daemon, true); /* now that no connection holds the socket's inode */
}
