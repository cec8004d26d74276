/* tined [--home DIR] [--ready-fd N]: runs a home's engine in the foreground, and logs to stderr.
 *
 * Whoever starts it reads one line from the ready descriptor: "ready", or "busy" if another engine
 * has the home, or an error. If the home is renamed, it runs itself again with the new name.
 *
 * This file starts and stops the process. The RPCs are in services/, which is built on calls/, and
 * remote/ has what only clients over TCP need. */
#include <fcntl.h>
#include <glib-unix.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/host/io/listener.h"
#include "engine/host/io/peer.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"
#include "grpc-api/server/remote/remote.h"
#include "grpc-api/server/services/services.h"
#include "grpc-api/transport/home.h"
#include "images/programs/program.h"
#include "snapshot/memory/unix-socket.h"

enum {
    EXIT_USAGE = 2,
    EXIT_BUSY = 3,
    /* How long clients get to read their last answers. */
    GRACE_MS = 2000,
    HOME_CHECK_S = 1,
};

/* What an engine whose home has moved passes to the process that replaces it, so that no client
 * finds the socket dead. The descriptors may be -1. */
typedef struct {
    char *home; /* NULL if none is to follow */
    int listener_fd;
    int client_fd; /* accepted, and not yet served */
} Handover;

typedef struct {
    Daemon *daemon;
    Remote *remote;
    Listener *listener;
    GSource *home_check;
    Handover handover;
} Tined;

static void services_route(Daemon *daemon)
{
    static const Service *const services[] = {
        &audit_service,      &branches_service, &browser_service,   &bundles_service,
        &engine_service,     &files_service,    &health_service,    &images_service,
        &pools_service,      &ports_service,    &processes_service, &recordings_service,
        &reflection_service, &secrets_service,  &tokens_service,    &upkeep_service,
        &vms_service,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(services); i++)
        service_route(daemon, services[i]);

    /* Older tools ask for reflection under this name. */
    ProtobufCServiceDescriptor alpha = *reflection_service.descriptor;
    alpha.name = "grpc.reflection.v1alpha.ServerReflection";
    service_route(daemon, &(Service){&alpha, reflection_service.methods});
}

/* Opening or closing the engine, which blocks and needs the loop meanwhile. */
typedef struct {
    Daemon *daemon;
    Engine *engine;
    GError **error;
    bool done;
} EngineStep;

static void step_open(void *data)
{
    EngineStep *step = data;
    Daemon *daemon = step->daemon;
    step->engine = engine_open(daemon->home, daemon->context, step->error);
}

static void step_close(void *data)
{
    EngineStep *step = data;
    engine_close(step->daemon->engine);
}

static void step_done(void *data)
{
    EngineStep *step = data;
    step->daemon->engine = step->engine;
    step->done = true;
}

static void engine_step_run(Daemon *daemon, LoopFunc work, GError **error)
{
    EngineStep step = {.daemon = daemon, .error = error};
    daemon_run_on_worker(daemon, work, step_done, &step);
    while (!step.done)
        g_main_context_iteration(daemon->context, TRUE);
}

/* The socket and the home */

/* Begins to stop if the home was moved or deleted, since all of the engine's paths lie in it. */
static bool home_is_in_place(Tined *tined)
{
    Daemon *daemon = tined->daemon;
    HomeState state = engine_home_state(daemon->engine);
    if (state == HOME_IN_PLACE || daemon->stopping)
        return state == HOME_IN_PLACE;
    daemon->stopping = true;
    if (state == HOME_MOVED)
        tined->handover.home = engine_locate_home(daemon->engine);
    if (tined->handover.home)
        g_message("the home is now %s; starting again there", tined->handover.home);
    else
        g_message("the home has gone; %s", state == HOME_DELETED ? "ending its VMs" : "stopping");
    return false;
}

static void on_accepted(int fd, void *data)
{
    Tined *tined = data;
    Daemon *daemon = tined->daemon;
    if (!home_is_in_place(tined) && tined->handover.home) {
        tined->handover.client_fd = fd;
        return;
    }
    g_autoptr(GError) error = NULL;
    if (peer_check(fd, &error)) {
        server_add_local(daemon->server, fd);
        return;
    }
    g_message("refused a client: %s", error->message);
    close(fd);
}

/* An empty file reserves an inode for the socket. An engine must be able to start on a full disk,
 * since only it can make room. */
static void spare_inode_set(const Daemon *daemon, bool kept)
{
    g_autofree char *path = g_strconcat(daemon->socket_path, ".spare", NULL);
    if (kept)
        file_save(path, "", 0, NULL);
    else
        unlink(path);
}

static bool socket_listen(Tined *tined, int inherited_fd, GError **error)
{
    Daemon *daemon = tined->daemon;
    spare_inode_set(daemon, false);
    int fd =
        inherited_fd >= 0 ? inherited_fd : unix_socket_listen(daemon->socket_path, 0600, error);
    spare_inode_set(daemon, true);
    if (fd < 0)
        return false;
    g_clear_pointer(&tined->listener, listener_free);
    tined->listener = listener_new(fd, daemon->context, on_accepted, tined);
    return true;
}

/* Without its socket, the engine would hold the home's lock for ever and serve nobody. */
static gboolean on_home_check(void *data)
{
    Tined *tined = data;
    Daemon *daemon = tined->daemon;
    if (home_is_in_place(tined) && access(daemon->socket_path, F_OK) < 0 && errno == ENOENT &&
        socket_listen(tined, -1, NULL))
        g_message("%s was deleted, and has been made again", daemon->socket_path);
    return G_SOURCE_CONTINUE;
}

/* Starting and stopping */

/* Fails with TINE_ERROR_HOME_IN_USE if another engine has the home. */
static bool tined_start(Tined *tined, const Handover *inherited, GError **error)
{
    Daemon *daemon = tined->daemon;
    services_route(daemon);
    engine_step_run(daemon, step_open, error);
    if (!daemon->engine)
        return false;

    daemon->tokens = tokens_open(daemon->home, error);
    tined->remote = daemon->tokens ? remote_open(daemon, error) : NULL;
    if (!tined->remote || !socket_listen(tined, inherited->listener_fd, error)) {
        engine_step_run(daemon, step_close, NULL);
        return false;
    }
    tined->home_check = g_timeout_source_new_seconds(HOME_CHECK_S);
    g_source_set_callback(tined->home_check, on_home_check, tined, NULL);
    g_source_attach(tined->home_check, daemon->context);
    if (inherited->client_fd >= 0)
        on_accepted(inherited->client_fd, tined);
    return true;
}

static gboolean on_grace_over(void *over)
{
    *(bool *)over = true;
    return G_SOURCE_REMOVE;
}

static void calls_finish_all(Daemon *daemon)
{
    const Tine__V1__ShutdownResponse response = TINE__V1__SHUTDOWN_RESPONSE__INIT;
    for (unsigned i = 0; i < daemon->shutdown_calls->len; i++) {
        call_send(daemon->shutdown_calls->pdata[i], &response.base);
        call_finish(daemon->shutdown_calls->pdata[i], NULL);
    }
    g_autoptr(GError) error =
        g_error_new_literal(TINE_ERROR, TINE_ERROR_UNAVAILABLE, ENGINE_STOPPED);
    server_finish_all(daemon->server, error);

    bool over = false;
    g_autoptr(GSource) timer = g_timeout_source_new(GRACE_MS);
    g_source_set_callback(timer, on_grace_over, &over, NULL);
    g_source_attach(timer, daemon->context);
    while (!over && server_has_connections(daemon->server))
        g_main_context_iteration(daemon->context, TRUE);
    g_source_destroy(timer);
}

static void tined_stop(Tined *tined)
{
    Daemon *daemon = tined->daemon;
    g_source_destroy(tined->home_check);
    g_clear_pointer(&tined->home_check, g_source_unref);
    /* While the home is in place and its lock is held, the socket cannot be another engine's. */
    bool in_place = engine_home_state(daemon->engine) == HOME_IN_PLACE;
    if (tined->handover.home)
        tined->handover.listener_fd = listener_copy_fd(tined->listener);
    else if (in_place)
        unlink(daemon->socket_path);
    g_clear_pointer(&tined->listener, listener_free);
    remote_stop_listening(tined->remote);
    server_drain(daemon->server);

    blocking_calls_interrupt(daemon);
    while (daemon->blocking_calls.length > 0)
        g_main_context_iteration(daemon->context, TRUE);
    engine_step_run(daemon, step_close, NULL);
    calls_finish_all(daemon);
    if (in_place)
        spare_inode_set(daemon, true); /* now that no connection holds the socket's inode */
}

static void tined_clear(Tined *tined)
{
    daemon_close_connections(tined->daemon);
    g_clear_pointer(&tined->remote, remote_free);
    daemon_free(tined->daemon);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Tined, tined_clear)

/* The process */

/* Sets close-on-exec: a child that inherited the descriptor would keep its other end waiting. */
static bool descriptor_take(int fd, GError **error)
{
    return fd <= STDERR_FILENO || fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ||
           fail_errno(error, "cannot use descriptor %d", fd);
}

static bool arguments_parse(int argc, char **argv, Handover *start, int *ready_fd, GError **error)
{
    const GOptionEntry options[] = {
        {"home", 0, 0, G_OPTION_ARG_FILENAME, &start->home, "Keep all state in DIR", "DIR"},
        {"ready-fd", 0, 0, G_OPTION_ARG_INT, ready_fd, "Tell descriptor N how the start went", "N"},
        {"listener-fd", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_INT, &start->listener_fd, "", ""},
        {"client-fd", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_INT, &start->client_fd, "", ""},
        {0},
    };
    g_autoptr(GOptionContext) parser = g_option_context_new(NULL);
    g_option_context_set_summary(parser, "Runs Tine's engine. `tine` starts it when needed.");
    g_option_context_add_main_entries(parser, options, NULL);
    if (!g_option_context_parse(parser, &argc, &argv, error))
        return false;
    if (argc > 1)
        return fail(error, TINE_ERROR_INVALID, "unexpected argument '%s'", argv[1]);
    return descriptor_take(*ready_fd, error) && descriptor_take(start->listener_fd, error) &&
           descriptor_take(start->client_fd, error);
}

static void start_announce(int ready_fd, const char *line)
{
    if (ready_fd >= 0)
        dprintf(ready_fd, "%s\n", line);
    if (ready_fd > STDERR_FILENO)
        close(ready_fd);
}

/* All that tine.service needs of sd_notify(3). */
static void systemd_announce(const char *line)
{
    const char *path = g_getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path ||
        g_strlcpy(address.sun_path, path, sizeof address.sun_path) >= sizeof address.sun_path)
        return;
    if (*path == '@')
        *address.sun_path = '\0';
    auto_fd int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sendto(fd, line, strlen(line), 0, (struct sockaddr *)&address,
           offsetof(struct sockaddr_un, sun_path) + strlen(path));
}

static void on_broken_pipe(int number)
{
}

static void sigpipe_ignore(void)
{
    /* Unlike SIG_IGN, a handler is not passed on to the programs that the engine starts. */
    const struct sigaction do_nothing = {.sa_handler = on_broken_pipe, .sa_flags = SA_RESTART};
    sigaction(SIGPIPE, &do_nothing, NULL);
}

static gboolean on_stop_signal(void *data)
{
    Tined *tined = data;
    tined->daemon->stopping = true;
    g_clear_pointer(&tined->handover.home, g_free);
    return G_SOURCE_CONTINUE;
}

static void stop_on_signal(Tined *tined, int number)
{
    g_autoptr(GSource) source = g_unix_signal_source_new(number);
    g_source_set_callback(source, on_stop_signal, tined, NULL);
    g_source_attach(source, tined->daemon->context);
}

static int serve(const Handover *start, int ready_fd, Handover *next)
{
    g_autofree char *home = home_locate(start->home);
    Daemon *daemon = daemon_new(home);
    g_auto(Tined) tined = {.daemon = daemon, .handover = {NULL, -1, -1}};
    stop_on_signal(&tined, SIGTERM);
    stop_on_signal(&tined, SIGINT);

    g_autoptr(GError) error = NULL;
    if (!tined_start(&tined, start, &error)) {
        bool busy = g_error_matches(error, TINE_ERROR, TINE_ERROR_HOME_IN_USE);
        fprintf(stderr, "tined: %s\n", g_strdelimit(error->message, "\n", ' '));
        start_announce(ready_fd, busy ? "busy" : error->message);
        return busy ? EXIT_BUSY : EXIT_FAILURE;
    }
    g_message("version %s is listening on %s", TINE_VERSION, daemon->socket_path);
    start_announce(ready_fd, "ready");
    systemd_announce("READY=1");
    while (!daemon->stopping)
        g_main_context_iteration(daemon->context, TRUE);
    tined_stop(&tined);
    g_message("stopped");
    *next = tined.handover;
    return EXIT_SUCCESS;
}

/* In a new process image, since libvirt's driver can be started only once in each. */
static int start_again(const Handover *next)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *program = program_find_own("tined", &error);
    g_autofree char *listener = g_strdup_printf("--listener-fd=%d", next->listener_fd);
    g_autofree char *client = g_strdup_printf("--client-fd=%d", next->client_fd);
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    fcntl(next->listener_fd, F_SETFD, 0);
    fcntl(next->client_fd, F_SETFD, 0);
    if (program && execl(program, program, "--home", next->home, listener, client, NULL) < 0)
        fail_errno(&error, "cannot run %s", program);
    fprintf(stderr, "tined: %s\n", error->message);
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    Handover start = {NULL, -1, -1}, next = start;
    int ready_fd = -1;
    g_autoptr(GError) error = NULL;
    if (!arguments_parse(argc, argv, &start, &ready_fd, &error)) {
        g_free(start.home);
        fprintf(stderr, "tined: %s\n", error->message);
        return EXIT_USAGE;
    }
    sigpipe_ignore();
    engine_prepare_process();
    int status = serve(&start, ready_fd, &next);
    g_free(start.home);
    return next.home ? start_again(&next) : status;
}
