#include "guest-agent/process/launch.h"

#include <limits.h>
#include <string.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/process/config.h"
#include "guest-agent/process/environment.h"
#include "guest-agent/process/plumbing.h"
#include "guest-agent/process/spawn.h"

static void plan_close(Spawn *plan)
{
    for (size_t i = 0; i < LENGTH(plan->fds); i++)
        descriptor_close(&plan->fds[i]);
}

static void record_begin(Record *record, const Agent__Start *start)
{
    *record = (Record){
        .started_unix_ms = clock_read_ns(CLOCK_REALTIME) / 1000000,
        .fds = {-1, -1, -1},
        .terminal = start->terminal != NULL,
        .input = start->stdin ? INPUT_OPEN : INPUT_NONE,
    };
    if (start->timeout_ms > 0 && start->timeout_ms < INT64_MAX / 2)
        record->deadline_uptime_ms = clock_uptime_ms() + (int64_t)start->timeout_ms;
}

/* NULL for the user's home. */
static char *directory_choose(const char *wanted)
{
    const char *base = *wanted == '/' ? "" : config_get()->directory;
    if (!*base && !*wanted)
        return NULL;
    char *path = allocated(malloc(strlen(base) + strlen(wanted) + 2));
    sprintf(path, "%s%s%s", base, *base && *wanted ? "/" : "", wanted);
    return path;
}

int launch(uint64_t id, const Agent__Start *start, Record *record, Log *log, int report,
           Failure *failure)
{
    record_begin(record, start);
    scoped(user_clear) User user = {0};
    const char *name = *start->user ? start->user : config_get()->user;
    if (!user_find(name, USER_PASSWD_FILE, USER_GROUP_FILE, &user, failure))
        return -1;
    scoped(environment_free) char **environment = environment_new(start, &user, failure);
    if (!environment)
        return -1;

    scoped_memory char **arguments = allocated(calloc(start->n_command + 2, sizeof *arguments));
    char login_name[NAME_MAX];
    if (start->n_command > 0) {
        memcpy(arguments, start->command, start->n_command * sizeof *arguments);
        log_set_command(log, arguments, start->n_command);
    } else {
        snprintf(login_name, sizeof login_name, "-%s", basename(user.shell));
        arguments[0] = login_name;
        log_set_command(log, &user.shell, 1);
    }

    scoped_memory char *directory = directory_choose(start->directory);
    scoped(plan_close) Spawn plan = {
        .program = start->n_command > 0 ? arguments[0] : user.shell,
        .arguments = arguments,
        .environment = environment,
        .user = &user,
        .directory = directory,
        .fds = {-1, -1, -1},
        .terminal = record->terminal,
        .cgroup = id,
        .report = report,
    };
    if (!plumbing_open(id, start, &user, record, plan.fds, failure))
        return -1;
    return spawn(&plan, &record->pid, failure);
}
