/* Connecting to the local engine, and starting it if none is running.
 *
 * If tine.service serves the home, systemd is asked to start the engine, so that it and its VMs do
 * not belong to the caller's login session. Otherwise the client starts tined itself. Clients do
 * not coordinate: each that finds no engine starts a tined, and the one that gets the home's lock
 * runs. The others answer "busy" and exit, as does a tined that finds the previous engine still
 * stopping. Their clients then try again. */
#include "grpc-api/clients/common/rpc/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "grpc-api/transport/home.h"
#include "images/programs/program.h"
#include "snapshot/memory/unix-socket.h"

enum {
    READY_FD = 3,
    TIMEOUT_S = 120,
    SOCKET_TIMEOUT_US = 5 * G_USEC_PER_SEC,
    FIRST_DELAY_US = 10 * 1000,
    LONGEST_DELAY_US = 500 * 1000,
};

static int connect_now(const char *home, GError **error)
{
    g_autofree char *path = home_socket_path(home);
    g_autoptr(GError) refusal = NULL;
    int fd = unix_socket_connect(path, &refusal);
    if (g_error_matches(refusal, TINE_ERROR, TINE_ERROR_FILE_MISSING) ||
        g_error_matches(refusal, TINE_ERROR, TINE_ERROR_UNAVAILABLE))
        fail(error, TINE_ERROR_UNAVAILABLE, "no engine is running in %s", home);
    else if (refusal)
        g_propagate_error(error, g_steal_pointer(&refusal));
    return fd;
}

/* A running engine holds a lock on its home's folder, and makes its socket again if that is
 * deleted. So if the lock is held but the socket is missing, this waits for the socket. */
int launcher_connect(const char *home, GError **error)
{
    auto_fd int folder = open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    g_autofree char *path = home_socket_path(home);
    int64_t deadline_us = g_get_monotonic_time() + SOCKET_TIMEOUT_US;
    while (access(path, F_OK) < 0 && file_has_ofd_lock(folder) &&
           g_get_monotonic_time() < deadline_us)
        g_usleep(FIRST_DELAY_US);
    return connect_now(home, error);
}

typedef enum {
    UNIT_STARTED,
    UNIT_UNAVAILABLE, /* none serves this home, or it failed; start an engine some other way */
    UNIT_STOPPING,    /* an engine would now resume VMs, only for the shutdown to kill them */
} UnitOutcome;

/* Not $XDG_RUNTIME_DIR, which cron leaves unset and `su` leaves as it was. */
static char *manager_folder(void)
{
    return geteuid() == 0 ? g_strdup("/run") : g_strdup_printf("/run/user/%u", geteuid());
}

/* When tine.service first starts, it makes this symlink to the home that it serves. */
static bool unit_serves(const char *folder, const char *home)
{
    g_autofree char *link = g_build_filename(folder, "tine", "home", NULL);
    struct stat ours, theirs;
    return stat(link, &theirs) == 0 && stat(home, &ours) == 0 && ours.st_dev == theirs.st_dev &&
           ours.st_ino == theirs.st_ino;
}

/* Whether we run in tine-guests.service. It needs an engine to suspend the VMs during shutdown,
 * when systemd would start no unit. */
static bool is_guests_unit(void)
{
    g_autofree char *groups = NULL;
    return g_file_get_contents("/proc/self/cgroup", &groups, NULL, NULL) &&
           strstr(groups, "/tine-guests.service\n");
}

/* Returns whether it succeeded. `unit` may be NULL, and so may `*printed` be. */
static bool systemctl(const char *folder, const char *verb, const char *unit, char **printed)
{
    const char *argv[] = {"systemctl", geteuid() == 0 ? "--system" : "--user", verb, unit, NULL};
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "XDG_RUNTIME_DIR", folder, true);
    int status;
    return g_spawn_sync(NULL, (char **)argv, environment,
                        G_SPAWN_SEARCH_PATH | G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, printed, NULL,
                        &status, NULL) &&
           status == 0;
}

/* Blocks until the engine is ready. */
static UnitOutcome unit_start(const char *home)
{
    g_autofree char *folder = manager_folder();
    if (!unit_serves(folder, home) || is_guests_unit())
        return UNIT_UNAVAILABLE;
    if (systemctl(folder, "start", "tine.service", NULL))
        return UNIT_STARTED;
    g_autofree char *state = NULL;
    systemctl(folder, "is-system-running", NULL, &state);
    return g_strcmp0(state, "stopping\n") == 0 ? UNIT_STOPPING : UNIT_UNAVAILABLE;
}

/* In the child. The engine outlives this command, and must not inherit its session, umask or signal
 * settings. */
static void detach(void *unused)
{
    setsid();
    umask(022);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* It lies beside `tine`, but not beside an installed tine-mcp, which is in libexec. */
static char *tined_find(GError **error)
{
    char *beside = program_find_own("tined", error);
    char *installed = beside ? NULL : program_find_own(BIN_FROM_HELPER_DIR "/tined", NULL);
    if (installed)
        g_clear_error(error);
    return beside ?: installed;
}

/* Returns the descriptor on which the engine answers, or -1. */
static int engine_spawn(const char *home, const char *log_path, GError **error)
{
    g_autofree char *program = tined_find(error);
    g_autofree char *parent = g_path_get_dirname(home);
    if (!program || !directory_make(parent, 0755, error) || !directory_make(home, 0700, error))
        return -1;
    auto_fd int log = open(log_path, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    int ends[2];
    if (log < 0 || pipe2(ends, O_CLOEXEC) < 0) {
        fail_errno(error, "cannot open %s", log_path);
        return -1;
    }
    auto_fd int answer = ends[0];
    auto_fd int ready = ends[1];

    const char *argv[] = {program, "--home", home, "--ready-fd", "3", NULL};
    if (!g_spawn_async_with_pipes_and_fds(
            "/", argv, NULL, G_SPAWN_STDIN_FROM_DEV_NULL | G_SPAWN_STDOUT_TO_DEV_NULL, detach, NULL,
            -1, -1, log, &ready, &(int){READY_FD}, 1, NULL, NULL, NULL, NULL, error))
        return -1;
    return g_steal_fd(&answer);
}

/* Reads up to a newline or the end. False if the deadline comes first. */
static bool line_read(int fd, GString *line, int64_t deadline_us)
{
    for (char byte;; g_string_append_c(line, byte)) {
        int left_ms = (int)((deadline_us - g_get_monotonic_time()) / 1000);
        struct pollfd wanted = {.fd = fd, .events = POLLIN};
        if (TEMP_FAILURE_RETRY(poll(&wanted, 1, MAX(left_ms, 0))) <= 0)
            return false;
        if (read(fd, &byte, 1) <= 0 || byte == '\n')
            return true;
    }
}

/* Succeeds if this engine or another has the home, so that connecting is worth a try. */
static bool engine_start(const char *home, int64_t deadline_us, bool *busy, GError **error)
{
    UnitOutcome outcome = unit_start(home);
    if (outcome == UNIT_STOPPING)
        return fail(error, TINE_ERROR_UNAVAILABLE, "systemd is shutting down");
    if (outcome == UNIT_STARTED)
        return true;

    g_autofree char *log_path = g_build_filename(home, "engine.log", NULL);
    auto_fd int fd = engine_spawn(home, log_path, error);
    if (fd < 0)
        return false;
    g_autoptr(GString) answer = g_string_new(NULL);
    if (!line_read(fd, answer, deadline_us) || g_get_monotonic_time() > deadline_us)
        return fail(error, TINE_ERROR_TIMEOUT, "it does not answer after %d s; see %s", TIMEOUT_S,
                    log_path);
    if (answer->len == 0)
        return fail(error, TINE_ERROR_FAILED, "tined ended before it was ready; see %s", log_path);
    *busy = g_str_equal(answer->str, "busy");
    if (!*busy && !g_str_equal(answer->str, "ready"))
        return fail(error, TINE_ERROR_FAILED, "%s", answer->str);
    return true;
}

int launcher_connect_or_start(const char *home, GError **error)
{
    int64_t deadline_us = g_get_monotonic_time() + (int64_t)TIMEOUT_S * G_USEC_PER_SEC;
    for (gulong delay_us = FIRST_DELAY_US;; delay_us = MIN(2 * delay_us, LONGEST_DELAY_US)) {
        g_autoptr(GError) refusal = NULL;
        int fd = connect_now(home, &refusal);
        if (!g_error_matches(refusal, TINE_ERROR, TINE_ERROR_UNAVAILABLE)) {
            if (refusal)
                g_propagate_error(error, g_steal_pointer(&refusal));
            return fd;
        }
        bool busy = false;
        if (!engine_start(home, deadline_us, &busy, error)) {
            fail_context(error, "cannot start the engine");
            return -1;
        }
        if (!busy)
            return launcher_connect(home, error);
        g_usleep(delay_us);
    }
}
