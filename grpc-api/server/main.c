/* tined [--home DIR] [--ready-fd N]: runs a home's engine in the foreground, and logs to stderr.
 *
 * Whoever starts it reads one line from the ready descriptor: "ready", or "busy" if another engine
 * has the home, or an error. If the home is renamed, it runs itself again with the new name. */
#include <fcntl.h>
#include <glib-unix.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "images/programs/program.h"
#include "cow-store/base/scope.h"
#include "grpc-api/transport/home.h"
#include "grpc-api/server/daemon.h"

enum {
    EXIT_USAGE = 2,
    EXIT_BUSY = 3,
};

/* A program that inherited it would keep the other side waiting. */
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

static void broken_pipes_survive(void)
{
    /* Unlike SIG_IGN, a handler is not passed on to the programs that the engine starts. */
    const struct sigaction carry_on = {.sa_handler = on_broken_pipe, .sa_flags = SA_RESTART};
    sigaction(SIGPIPE, &carry_on, NULL);
}

static gboolean on_stop_signal(void *data)
{
    Daemon *daemon = data;
    daemon->stopping = true;
    g_clear_pointer(&daemon->handover.home, g_free);
    return G_SOURCE_CONTINUE;
}

static void stop_on_signal(Daemon *daemon, int number)
{
    g_autoptr(GSource) source = g_unix_signal_source_new(number);
    g_source_set_callback(source, on_stop_signal, daemon, NULL);
    g_source_attach(source, daemon->context);
}

static int serve(const Handover *start, int ready_fd, Handover *next)
{
    g_autofree char *home = home_locate(start->home);
    g_autoptr(Daemon) daemon = daemon_new(home);
    stop_on_signal(daemon, SIGTERM);
    stop_on_signal(daemon, SIGINT);

    g_autoptr(GError) error = NULL;
    if (!daemon_start(daemon, start, &error)) {
        bool busy = g_error_matches(error, TINE_ERROR, TINE_ERROR_HOME_IN_USE);
        fprintf(stderr, "tined: %s\n", g_strdelimit(error->message, "\n", ' '));
        start_announce(ready_fd, busy ? "busy" : error->message);
        return busy ? EXIT_BUSY : EXIT_FAILURE;
    }
    g_message("version %s is listening on %s", TINE_VERSION, daemon->socket_path);
    start_announce(ready_fd, "ready");
    systemd_announce("READY=1");
    daemon_run(daemon);
    g_message("stopped");
    *next = daemon->handover;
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
    broken_pipes_survive();
    engine_prepare_process();
    int status = serve(&start, ready_fd, &next);
    g_free(start.home);
    return next.home ? start_again(&next) : status;
}
