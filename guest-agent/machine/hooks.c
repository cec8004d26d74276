#include "guest-agent/machine/hooks.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/worker.h"
#include "guest-agent/process/spawn.h"

enum {
    /* For each, before it is killed. */
    TIMEOUT_MS = 60 * 1000,
};

typedef struct {
    const char *folder;
    const char *log;
    int wait_ms;              /* for all of them, before the guest counts as ready */
    pthread_mutex_t *running; /* since an event can come while the last one's hooks run */
} HookKind;

static const HookKind start_hooks = {"/etc/tine/hooks.d", "/run/tine-hooks.log", 2 * 1000,
                                     &(pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER};
static const HookKind trust_hooks = {"/etc/tine/trust.d", "/run/tine-trust.log", 30 * 1000,
                                     &(pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER};

typedef struct {
    const HookKind *kind;
    const char *first_argument; /* for a pass before that with `argument`; may be NULL */
    char *argument;
    struct dirent **entries;
    int count;
} HookRun;

static void hook_run_free(HookRun *run)
{
    for (int i = 0; i < run->count; i++)
        free(run->entries[i]);
    free(run->entries);
    free(run->argument);
    free(run);
}

static void hook_run_pass(const HookRun *run, const char *argument, int log)
{
    for (int i = 0; i < run->count; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", run->kind->folder, run->entries[i]->d_name);
        struct stat file;
        if (stat(path, &file) < 0 || !S_ISREG(file.st_mode) || !(file.st_mode & 0111))
            continue;
        char *const arguments[] = {path, (char *)argument, NULL};
        if (!program_run(arguments, log >= 0 ? log : STDERR_FILENO, TIMEOUT_MS))
            dprintf(log, "tine: %s %s failed or took too long\n", path, argument);
    }
}

static void *hook_run_thread(void *data)
{
    HookRun *run = data;
    pthread_mutex_lock(run->kind->running);
    scoped_fd log = open(run->kind->log, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    if (run->first_argument)
        hook_run_pass(run, run->first_argument, log);
    hook_run_pass(run, run->argument, log);
    pthread_mutex_unlock(run->kind->running);
    hook_run_free(run);
    return NULL;
}

static int entry_is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static void hook_run_start(const HookKind *kind, const char *first_argument, const char *argument)
{
    HookRun *run = allocated(calloc(1, sizeof *run));
    run->kind = kind;
    run->first_argument = first_argument;
    run->argument = allocated(strdup(argument));
    run->count = scandir(kind->folder, &run->entries, entry_is_visible, alphasort);
    pthread_t thread;
    if (run->count <= 0 || thread_start(&thread, hook_run_thread, run) != 0) {
        hook_run_free(run);
        return;
    }
    const struct timespec limit = timespec_from_ns((clock_uptime_ms() + kind->wait_ms) * 1000000);
    if (pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &limit) != 0)
        pthread_detach(thread);
}

bool hooks_exist(void)
{
    return access(start_hooks.folder, F_OK) == 0;
}

void hooks_run(const char *event, bool ends_boot)
{
    hook_run_start(&start_hooks, ends_boot && strcmp(event, "boot") != 0 ? "boot" : NULL, event);
}

void hooks_run_for_authority(const char *certificate_path)
{
    hook_run_start(&trust_hooks, NULL, certificate_path);
}
