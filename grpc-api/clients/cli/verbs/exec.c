/* exec and shell. */
#include <unistd.h>

#include "grpc-api/clients/cli/streams/attachment.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"

static Tine__V1__Start start_from_arguments(const Invocation *invocation)
{
    Tine__V1__Start start = TINE__V1__START__INIT;
    start.vm = invocation->arguments[0];
    start.command = invocation->arguments + 1;
    start.n_command = invocation->count - 1;
    start.directory = invocation_text(invocation, "workdir");
    return start;
}

static bool take_checkpoint(const Invocation *invocation, GError **error)
{
    g_autoptr(GString) command = g_string_new(NULL);
    for (size_t i = 1; i < invocation->count; i++) {
        g_autofree char *word = text_quote_word(invocation->arguments[i]);
        g_string_append_printf(command, "%s%s", i > 1 ? " " : "", word);
    }
    g_autofree char *valid = g_utf8_make_valid(command->str, -1);
    Tine__V1__CheckpointRequest request = TINE__V1__CHECKPOINT_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.command = valid;
    auto_message Tine__V1__Snapshot *snapshot = rpc_call(VMS, "Checkpoint", &request.base, error);
    return snapshot != NULL;
}

static bool exec_run(Invocation *invocation, GError **error)
{
    bool detach = invocation_has(invocation, "detach");
    if (detach && invocation_has(invocation, "interactive"))
        return invocation_misuse(invocation, error, "a process started with -d cannot have -i");
    if (!detach && invocation_has(invocation, "json"))
        return invocation_misuse(invocation, error, "--json goes with -d");
    if (invocation_has(invocation, "checkpoint") && !take_checkpoint(invocation, error))
        return false;
    return attachment_exec(invocation, start_from_arguments(invocation), &(Execution){0}, error);
}

const Command command_exec = {
    .name = "exec",
    .arguments = "VM -- CMD...",
    .summary = "Run a command in a VM, and pass on its output and status",
    .example = "tine exec dev -w /src --timeout 10m -- make test",
    .options = OPTIONS(
        &option_interactive, &option_tty,
        OPTION("detach", 'd', NULL, "Print its id for 'tine proc', and leave it running"),
        &option_env, &option_workdir, &option_user, &option_exec_timeout,
        OPTION("checkpoint", 0, NULL, "Snapshot the VM first, for 'tine undo' to go back to"),
        OPTION("json", 0, NULL, "With -d: print the process as JSON")),
    .least_arguments = 2,
    .most_arguments = SIZE_MAX,
    .takes_program = true,
    .passes_status = true,
    .run = exec_run,
};

static bool shell_run(Invocation *invocation, GError **error)
{
    Tine__V1__Start start = start_from_arguments(invocation);
    start.stdin = true;
    return attachment_start(invocation, start, isatty(STDIN_FILENO), &(Execution){0}, error);
}

const Command command_shell = {
    .name = "shell",
    .arguments = "VM",
    .summary = "Open a login shell in a VM",
    .example = "tine shell dev -w /src",
    .options = OPTIONS(&option_env, &option_workdir, &option_user),
    .least_arguments = 1,
    .most_arguments = 1,
    .passes_status = true,
    .run = shell_run,
};
