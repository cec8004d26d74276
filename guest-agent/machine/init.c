#include "guest-agent/machine/init.h"

#include <fcntl.h>
#include <signal.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/home.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/machine/services.h"
#include "guest-agent/process/spawn.h"

/* In the agent's home. */
#define HELD_MARK "held"
/* The signal may arrive after the exec, so it must be one that is harmless to any init. */
#define RELEASE_SIGNAL SIGCONT

enum {
    POLL_MS = 50,
    /* Later than this, a missing socket was removed, or systemd is broken. */
    START_UPTIME_MAX_MS = 90 * 1000,
    SYSTEMCTL_TIMEOUT_MS = 10 * 1000,
    JOURNAL_TIMEOUT_MS = 120 * 1000,
};

bool init_hold(Failure *failure)
{
    return text_file_write(HELD_MARK, "") || failure_from_errno(failure, "cannot hold the init");
}

bool init_is_held(void)
{
    static _Atomic bool is_released;
    if (!is_released)
        is_released = access(HELD_MARK, F_OK) < 0;
    return !is_released;
}

void init_await_release(void)
{
    sigset_t release, before;
    sigemptyset(&release);
    sigaddset(&release, RELEASE_SIGNAL);
    sigprocmask(SIG_BLOCK, &release, &before);
    while (init_is_held())
        sigwaitinfo(&release, NULL);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

static void init_release(void)
{
    if (unlink(HELD_MARK) == 0)
        kill(1, RELEASE_SIGNAL);
}

/* An init other than systemd is assumed to start some. */
static bool init_starts_services(void)
{
    scoped_fd root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    return access(HOME_SYSTEMD_MARK, F_OK) < 0 || services_are_enabled(root);
}

bool systemd_is_init(void)
{
    return !init_is_held() && access(HOME_SYSTEMD_MARK, F_OK) == 0;
}

bool systemd_is_starting(void)
{
    return clock_uptime_ms() < START_UPTIME_MAX_MS && access("/run/systemd/private", F_OK) < 0 &&
           systemd_is_init();
}

bool systemd_await_start(Worker *worker, Failure *failure)
{
    while (systemd_is_starting())
        if (!worker_pause(worker, POLL_MS, failure))
            return false;
    return true;
}

/* The timeout lets the caller notice that the host has gone, before it asks again. */
static bool systemd_has_booted(void)
{
    char *const command[] = {"systemctl", "is-system-running", "--wait", NULL};
    static const char *const answers[] = {"running\n", "degraded\n", "maintenance\n", NULL};
    return program_prints(command, answers, SYSTEMCTL_TIMEOUT_MS);
}

/* A job that timed out, as for a device, leaves no failed unit to find. */
static bool systemd_has_timed_out(void)
{
    char *const command[] = {
        "journalctl",         "--quiet", "--lines=1",           "--output=export",
        "JOB_RESULT=timeout", "+",       "UNIT_RESULT=timeout", NULL,
    };
    static const char *const answers[] = {"__CURSOR=", NULL};
    return program_prints(command, answers, JOURNAL_TIMEOUT_MS);
}

bool await_boot_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    Agent__Sharing sharing = request->await_boot->sharing;
    if (sharing != AGENT__SHARING__SHARING_SYSTEM || !init_starts_services())
        init_release();
    if (!systemd_await_start(worker, failure))
        return false;
    while (systemd_is_init() && !systemd_has_booted())
        if (!worker_pause(worker, POLL_MS, failure))
            return false;
    Agent__Booted booted = AGENT__BOOTED__INIT;
    booted.timed_out =
        sharing != AGENT__SHARING__SHARING_NONE && systemd_is_init() && systemd_has_timed_out();
    return worker_send(worker, &booted.base, failure);
}
