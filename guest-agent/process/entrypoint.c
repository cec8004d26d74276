#include "guest-agent/process/entrypoint.h"

#include <fcntl.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/files/folder.h"
#include "guest-agent/process/config.h"
#include "guest-agent/process/table.h"

#define STARTED_MARK "started"

bool entrypoint_exists(void)
{
    return config_get()->n_entrypoint + config_get()->n_command > 0;
}

bool entrypoint_is_due(void)
{
    return access(STARTED_MARK, F_OK) < 0;
}

static bool entrypoint_start(const Agent__Config *config, Failure *failure)
{
    Agent__Start start = AGENT__START__INIT;
    scoped_memory char **command =
        allocated(calloc(config->n_entrypoint + config->n_command + 1, sizeof *command));
    for (size_t i = 0; i < config->n_entrypoint; i++)
        command[start.n_command++] = config->entrypoint[i];
    for (size_t i = 0; i < config->n_command; i++)
        command[start.n_command++] = config->command[i];
    start.command = command;
    start.directory = *config->directory ? "" : "/";
    return start.n_command == 0 || table_start(&start, failure);
}

static void entrypoint_run(void *data)
{
    scoped_fd mark = open(STARTED_MARK, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (mark < 0)
        return;
    const Agent__Config *config = config_get();
    Failure failure;
    if (*config->directory && !folder_make_all(path_from_text(config->directory), NULL)) {
        failure_from_errno(&failure, "cannot make the image's folder '%s'", config->directory);
        failure_log(&failure);
    }
    if (!entrypoint_start(config, &failure))
        failure_log(&failure);
}

Job entrypoint_job = {.run = entrypoint_run};
