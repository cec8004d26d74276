/* exec and shell. */
#include "grpc-api/clients/cli/verbs/exec.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/output/json.h"
#include "grpc-api/clients/cli/output/text.h"
#include "grpc-api/clients/cli/rpc.h"
#include "grpc-api/clients/cli/streams/terminal.h"
#include "grpc-api/clients/cli/verbs/verbs.h"

static bool variable_check(const char *text, uint64_t *number, GError **error)
{
    return *text != '=' || fail(error, TINE_ERROR_INVALID, "'%s' names no variable", text);
}

const Option option_interactive = {
    "interactive", 'i', NULL, "Pass stdin on; otherwise the command's is empty", NULL,
};
const Option option_tty = {"tty", 't', NULL, "Run it on a terminal", NULL};
const Option option_exec_timeout = {
    "timeout", 0, "DURATION", "Kill it after this long, and exit 124", duration_parse,
};
const Option option_env = {
    "env", 'e', "K=V", "Set a variable; K alone passes on its value here", variable_check,
};
const Option option_workdir = {
    "workdir", 'w', "DIR", "Start in this folder (default: the image's, or the user's home)", NULL,
};
const Option option_user = {
    "user", 'u', "USER[:GROUP]", "Run as this name or number (default: the image's, or root)", NULL,
};

static bool start_detached(const Invocation *invocation, Tine__V1__Start *start, GError **error)
{
    Tine__V1__ExecRequest request = TINE__V1__EXEC_REQUEST__INIT;
    request.request_case = TINE__V1__EXEC_REQUEST__REQUEST_START;
    request.start = start;
    g_auto(Rpc) rpc = {0};
    if (!rpc_ask(&rpc, PROCESSES, "Exec", &request.base, error) || !rpc_finish(&rpc, error))
        return false;
    const Tine__V1__ProcessEvent *event = rpc.response;
    if (event->event_case != TINE__V1__PROCESS_EVENT__EVENT_STARTED)
        return fail(error, TINE_ERROR_FAILED, "the engine ended the call without a process");
    if (invocation_has(invocation, "json"))
        json_print(&event->started->base);
    else
        printf("%" PRIu64 "\n", event->started->id);
    return true;
}

static bool start_process(Invocation *invocation, Tine__V1__Start start, bool with_terminal,
                          Execution *execution, GError **error)
{
    Tine__V1__TerminalSize size = terminal_size();
    start.user = invocation_text(invocation, "user");
    start.timeout_ms = invocation_number(invocation, "timeout");
    if (with_terminal) {
        const char *type = g_getenv("TERM");
        start.terminal = &size;
        invocation_put(invocation, &start.base, "environment", "TERM", type ? type : "xterm");
    }
    invocation_put_pairs(invocation, &start.base, "environment", "env");
    return start.detach ? start_detached(invocation, &start, error)
                        : attachment_exec(invocation, &start, execution, error);
}

bool exec_with_options(Invocation *invocation, Tine__V1__Start start, Execution *execution,
                       GError **error)
{
    bool tty = invocation_has(invocation, "tty");
    start.detach = invocation_has(invocation, "detach");
    start.stdin =
        invocation_has(invocation, "interactive") || (tty && !start.detach && isatty(STDIN_FILENO));
    return start_process(invocation, start, tty, execution, error);
}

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
    return exec_with_options(invocation, start_from_arguments(invocation), &(Execution){0}, error);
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
    return start_process(invocation, start, isatty(STDIN_FILENO), &(Execution){0}, error);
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
