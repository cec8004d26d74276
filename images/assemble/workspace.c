#include "images/assemble/workspace.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "images/programs/confinement.h"

/* libguestfs resolves every path in full, and makes sockets. So the folder must have a short name
 * that any user can reach, on a disk; neither the build's folder nor TMPDIR need be such. */
#define PARENT_DIRECTORY "/var/tmp"

static sigset_t watched_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        sigaddset(&signals, numbers[i]);
    return signals;
}

/* Returns when `child` has ended, unreaped, or when we are told to stop. */
static void wait_for_end(pid_t child, const sigset_t *signals)
{
    siginfo_t info = {0};
    while (info.si_pid == 0 && TEMP_FAILURE_RETRY(sigwaitinfo(signals, NULL)) == SIGCHLD)
        waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT);
}

/* As a subreaper we inherit the child's orphans, and so can wait for the last of them. Those
 * that it ran as tools have groups of their own, and die with it. */
static int end_group(pid_t child, GError **error)
{
    kill(-child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    while (waitpid(-1, NULL, 0) > 0)
        ;
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    fail(error, TINE_ERROR_FAILED, "the work was ended by signal %d (%s)", WTERMSIG(status),
         g_strsignal(WTERMSIG(status)));
    return -1;
}

static int supervise(WorkspaceFunc work, const char *directory, void *data, GError **error)
{
    sigset_t signals = watched_signals();
    pid_t child = fork();
    if (child < 0) {
        fail_errno(error, "cannot start a process");
        return -1;
    }
    /* Both sides make the group, so that it exists whichever runs first. */
    setpgid(child, child);
    if (child == 0) {
        sigprocmask(SIG_UNBLOCK, &signals, NULL);
        exit(work(directory, data));
    }
    wait_for_end(child, &signals);
    return end_group(child, error);
}

int workspace_run(WorkspaceFunc work, void *data, GError **error)
{
    sigset_t signals = watched_signals();
    sigprocmask(SIG_BLOCK, &signals, NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    char directory[] = PARENT_DIRECTORY "/tine-assemble-XXXXXX";
    if (!g_mkdtemp(directory)) {
        fail_errno(error, "cannot make a folder in " PARENT_DIRECTORY);
        return -1;
    }
    int status = supervise(work, directory, data, error);
    path_remove(directory, NULL);
    return status;
}

static bool confine(const char *directory, bool network, GError **error)
{
    /* supermin makes its appliance of installed packages. resolv.conf may be a link out of /etc. */
    const PathRule rules[] = {
        {directory, PATH_ACCESS_OWN},
        {g_getenv("SSL_CERT_FILE"), PATH_ACCESS_READ},
        {g_getenv("SSL_CERT_DIR"), PATH_ACCESS_READ},
        {"/etc/resolv.conf", PATH_ACCESS_READ},
        {"/proc", PATH_ACCESS_READ},
        {"/var/lib/dpkg", PATH_ACCESS_READ},
        {"/dev/kvm", PATH_ACCESS_USE},
        /* Names may be looked up through a service of the host's. */
        {network ? "/run" : NULL, PATH_ACCESS_CONNECT},
    };
    return confinement_enter(rules, G_N_ELEMENTS(rules), network) ||
           fail_errno(error, "cannot confine the work");
}

bool workspace_enter(const char *directory, bool network, GError **error)
{
    if (chdir(directory) < 0)
        return fail_errno(error, "cannot enter %s", directory);
    const char *homes[] = {"DOCKER_CONFIG",   "HOME",          "TMPDIR",         "XDG_CACHE_HOME",
                           "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"};
    for (size_t i = 0; i < G_N_ELEMENTS(homes); i++)
        g_setenv(homes[i], directory, true);
    g_setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", true);
    return confine(directory, network, error);
}
