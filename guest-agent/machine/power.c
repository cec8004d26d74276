#include "guest-agent/machine/power.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/machine/init.h"
#include "guest-agent/machine/trust.h"
#include "guest-agent/process/cgroup.h"
#include "guest-agent/process/spawn.h"

#define SYSTEMD_POWER_OFF_SIGNAL (SIGRTMIN + 4)

enum {
    GRACE_MS = 5 * 1000,
    POLL_MS = 20,
    COMMAND_TIMEOUT_MS = 30 * 1000,
};

static void work_await_end(void)
{
    int64_t deadline_ms = clock_uptime_ms() + GRACE_MS;
    while (cgroups_have_work() && clock_uptime_ms() < deadline_ms)
        clock_sleep_ms(POLL_MS);
}

/* Ends the host's commands. No init knows of them, and systemd would wait for them for a minute and
 * a half. */
static void work_end(void)
{
    cgroups_signal_work(SIGTERM);
    cgroups_signal_work(SIGHUP);
    cgroups_signal_work(SIGCONT);
    work_await_end();
    cgroups_signal_work(SIGKILL);
    work_await_end();
}

static bool init_power_off(void)
{
    if (systemd_is_init())
        return kill(1, SYSTEMD_POWER_OFF_SIGNAL) == 0;
    char *const command[] = {"poweroff", NULL};
    return getppid() != 1 && !init_is_held() &&
           program_run(command, STDERR_FILENO, COMMAND_TIMEOUT_MS);
}

static void *power_off(void *data)
{
    work_end();
    if (init_power_off())
        return NULL;
    sync();
    mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY, NULL);
    reboot(RB_POWER_OFF);
    return NULL;
}

/* This runs after the answer is written, which the shutdown might otherwise cut off. */
static void power_off_begin(void *data)
{
    pthread_t thread;
    if (thread_start(&thread, power_off, NULL) == 0)
        pthread_detach(thread);
    else
        power_off(NULL);
}

bool power_off_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    if (!systemd_await_start(worker, failure))
        return false;
    static Job beginning = {.run = power_off_begin};
    worker_wake_on_finish(worker, &beginning);
    return worker_send(worker, &empty_message.base, failure);
}

/* Freezing also empties the journal, so that the next boot has nothing to replay. */
static bool root_flush(Failure *failure)
{
    scoped_fd root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || syncfs(root) < 0 ||
        (ioctl(root, FIFREEZE, 0) == 0 && ioctl(root, FITHAW, 0) < 0))
        return failure_from_errno(failure, "cannot write the VM's files to its disk");
    return true;
}

bool settle_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    cgroups_signal_work(SIGKILL);
    work_await_end();
    return trust_remove(failure) && root_flush(failure) &&
           worker_send(worker, &empty_message.base, failure);
}
