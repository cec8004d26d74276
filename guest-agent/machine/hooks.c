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
    int wait_ms; /* for all of them, before the guest counts as ready */
} HookKind;

static const HookKind start_hooks = {"/etc/tine/hooks.d", "/run/tine-hooks.log", 2 * 1000};
static const HookKind trust_hooks = {"/etc/tine/trust.d", "/run/tine-trust.log", 30 * 1000};

typedef struct {
    const HookKind *kind;
    const char *first_argument; /* for a pass before that with `argument`; may be NULL */
    char *argument;
    struct dirent **entries;
    int count;
} Round;

static void round_free(Round *round)
{
    for (int i = 0; i < round->count; i++)
        free(round->entries[i]);
    free(round->entries);
    free(round->argument);
    free(round);
}

static void round_pass(const Round *round, const char *argument, int log)
{
    for (int i = 0; i < round->count; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", round->kind->folder, round->entries[i]->d_name);
        struct stat file;
        if (stat(path, &file) < 0 || !S_ISREG(file.st_mode) || !(file.st_mode & 0111))
            continue;
        char *const arguments[] = {path, (char *)argument, NULL};
        if (!program_run(arguments, log >= 0 ? log : STDERR_FILENO, TIMEOUT_MS))
            dprintf(log, "tine: %s %s failed or took too long\n", path, argument);
    }
}

static void *round_run(void *data)
{
    Round *round = data;
    scoped_fd log =
        open(round->kind->log, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    if (round->first_argument)
        round_pass(round, round->first_argument, log);
    round_pass(round, round->argument, log);
    round_free(round);
    return NULL;
}

static int entry_is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static void round_start(const HookKind *kind, const char *first_argument, const char *argument)
{
    Round *round = allocated(calloc(1, sizeof *round));
    round->kind = kind;
    round->first_argument = first_argument;
    round->argument = allocated(strdup(argument));
    round->count = scandir(kind->folder, &round->entries, entry_is_visible, alphasort);
    pthread_t thread;
    if (round->count <= 0 || thread_start(&thread, round_run, round) != 0) {
        round_free(round);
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
    round_start(&start_hooks, ends_boot && strcmp(event, "boot") != 0 ? "boot" : NULL, event);
}

void hooks_announce_authority(const char *certificate_path)
{
    round_start(&trust_hooks, NULL, certificate_path);
}
