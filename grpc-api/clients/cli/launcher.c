/* Clients do not agree among themselves on who starts the engine. Each that finds nobody listening
 * starts a tined, and the home's lock picks one. The others answer "busy" and end, as does one that
 * finds the last engine still stopping, so their clients try again. */
#include "grpc-api/clients/cli/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "images/programs/program.h"
#include "cow-store/base/scope.h"
#include "snapshot/memory/unix-socket.h"
#include "grpc-api/clients/cli/unit.h"
#include "grpc-api/transport/home.h"

enum {
    READY_FD = 3,
    PATIENCE_S = 120,
    SOCKET_PATIENCE_US = 5 * G_USEC_PER_SEC,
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

/* An engine marks the folder of its home. One whose socket has been deleted soon makes another. */
int launcher_connect(const char *home, GError **error)
{
    auto_fd int folder = open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    g_autofree char *path = home_socket_path(home);
    int64_t deadline_us = g_get_monotonic_time() + SOCKET_PATIENCE_US;
    while (access(path, F_OK) < 0 && file_has_ofd_lock(folder) &&
           g_get_monotonic_time() < deadline_us)
        g_usleep(FIRST_DELAY_US);
    return connect_now(home, error);
}

/* In the child. The engine outlives this command, and must keep nothing of its surroundings. */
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

/* Returns the descriptor on which the engine answers, or -1. */
static int engine_spawn(const char *home, const char *log_path, GError **error)
{
    g_autofree char *program = program_find_own("tined", error);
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
        return fail(error, TINE_ERROR_TIMEOUT, "it does not answer after %d s; see %s", PATIENCE_S,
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
    int64_t deadline_us = g_get_monotonic_time() + (int64_t)PATIENCE_S * G_USEC_PER_SEC;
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
