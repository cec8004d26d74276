#include "guest-agent/machine/systemd.h"

#include <unistd.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/home.h"
#include "guest-agent/machine/requests.h"
#include "guest-agent/process/spawn.h"

enum {
    POLL_MS = 50,
    /* Later than this, a missing socket was removed, or systemd is broken. */
    START_UPTIME_MAX_MS = 90 * 1000,
    QUESTION_TIMEOUT_MS = 10 * 1000,
};

bool systemd_is_init(void)
{
    return access(HOME_SYSTEMD_MARK, F_OK) == 0;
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

/* Without an answer in time it is asked again, so that a host that has gone is noticed. */
static bool systemd_has_booted(void)
{
    char *const question[] = {"systemctl", "is-system-running", "--wait", NULL};
    static const char *const answers[] = {"running\n", "degraded\n", "maintenance\n", NULL};
    return program_answers(question, answers, QUESTION_TIMEOUT_MS);
}

bool await_boot_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    if (!systemd_await_start(worker, failure))
        return false;
    while (systemd_is_init() && !systemd_has_booted())
        if (!worker_pause(worker, POLL_MS, failure))
            return false;
    return worker_send(worker, &empty_message.base, failure);
}
