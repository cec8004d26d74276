#include "cow-store/base/fault.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

enum {
    WAIT_POLL_US = 2000
};

const char *fault_folder;

__attribute__((constructor)) static void find_folder(void)
{
    const char *folder = secure_getenv("TINE_FAULTS");
    fault_folder = folder && *folder ? folder : NULL;
}

/* Counts this pass against the rule in `path`, and returns the action if it is due. */
static char *take_action(const char *path)
{
    auto_fd int lock_fd = open(fault_folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock_fd < 0 || flock(lock_fd, LOCK_EX) < 0)
        return NULL;
    g_autofree char *rule = file_load(path, NULL, NULL);
    if (!rule)
        return NULL;
    g_auto(GStrv) words = g_strsplit(g_strstrip(rule), " ", 2);
    const char *when = words[0] && words[1] ? words[1] : "1";
    guint64 passes = g_ascii_strtoull(when, NULL, 10);
    if (passes > 1) {
        g_autofree char *rest = g_strdup_printf("%s %" G_GUINT64_FORMAT, words[0], passes - 1);
        file_save(path, rest, strlen(rest), NULL);
        return NULL;
    }
    if (!g_str_equal(when, "always"))
        unlink(path);
    return g_strdup(words[0]);
}

/* The line is one write to a file opened for appending, so processes can share the log. */
static void log_action(const char *name, const char *action)
{
    const char *path = secure_getenv("TINE_FAULT_LOG");
    auto_fd int fd = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (fd >= 0)
        dprintf(fd, "%s %s\n", name, action);
}

/* Returns the errno that the step is to fail with, or 0. */
static int act(const char *name, const char *action, const char *fired)
{
    log_action(name, action);
    g_autofree char *pid = g_strdup_printf("%d", getpid());
    file_save(fired, pid, strlen(pid), NULL);
    if (g_str_equal(action, "fail"))
        return EIO;
    if (g_str_equal(action, "full"))
        return ENOSPC;
    if (g_str_equal(action, "kill"))
        kill(getpid(), SIGKILL);
    else if (g_str_equal(action, "wait"))
        while (access(fired, F_OK) == 0)
            g_usleep(WAIT_POLL_US);
    else
        g_warning("the fault point %s knows no action '%s'", name, action);
    return 0;
}

int fault_trigger(const char *name)
{
    int saved = errno;
    g_autofree char *path = g_build_filename(fault_folder, name, NULL);
    g_autofree char *reached = g_strconcat(path, ".reached", NULL);
    g_autofree char *fired = g_strconcat(path, ".fired", NULL);
    if (access(reached, F_OK) < 0)
        file_save(reached, "", 0, NULL);

    g_autofree char *action = access(path, F_OK) == 0 ? take_action(path) : NULL;
    int failure = action ? act(name, action, fired) : 0;
    errno = saved;
    return failure;
}

bool fault_trigger_or_fail(const char *name, GError **error)
{
    int failure = fault_trigger(name);
    if (failure == 0)
        return true;
    errno = failure;
    fail_errno(error, "fault injected at %s", name);
    errno = failure;
    return false;
}
