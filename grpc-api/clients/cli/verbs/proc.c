/* proc: the processes that exec started. */
#include <inttypes.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/output/result.h"
#include "grpc-api/clients/cli/streams/attachment.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/table.h"
#include "grpc-api/clients/common/rpc/rpc.h"

static bool process_id_parse(Invocation *invocation, uint64_t *id, GError **error)
{
    const char *text = invocation->arguments[1];
    return number_parse(text, 0, UINT64_MAX, id, NULL) ||
           invocation_misuse(invocation, error, "'%s' is not an id from 'tine proc ls'", text);
}

static bool offset_parse(const char *text, uint64_t *offset, GError **error)
{
    return number_parse(text, 0, UINT64_MAX, offset, error);
}

static char *state_format(const Tine__V1__Exit *exit)
{
    if (!exit)
        return g_strdup("running");
    if (exit->timed_out)
        return g_strdup("timed out");
    return exit->signal ? g_strdup_printf("signal %d", exit->signal)
                        : g_strdup_printf("exited %d", exit->status);
}

static void tabulate_process(Table *table, const Tine__V1__Process *process)
{
    g_autofree char *id = g_strdup_printf("%" PRIu64, process->id);
    g_autofree char *pid = g_strdup_printf("%d", process->pid);
    g_autofree char *state = state_format(process->exit);
    g_autofree char *age = age_format(process->started_unix_ms);
    g_autofree char *output = size_format(process->output_end);
    g_autoptr(GString) command = g_string_new(process->n_command ? "" : "(shell)");
    for (size_t i = 0; i < process->n_command; i++)
        g_string_append_printf(command, "%s%s", i ? " " : "", process->command[i]);
    table_add(table, id, pid, state, age, output, command->str, NULL);
}

static bool ls_run(Invocation *invocation, GError **error)
{
    Tine__V1__ListProcessesRequest request = TINE__V1__LIST_PROCESSES_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    auto_message Tine__V1__ListProcessesResponse *listing =
        rpc_call(PROCESSES, "List", &request.base, error);
    if (!listing)
        return false;
    if (invocation_has(invocation, "json")) {
        json_print_array(listing->processes, listing->n_processes);
        return true;
    }
    g_autoptr(Table) table = table_new();
    table_add(table, "ID", "PID", "STATE", "AGE", "OUTPUT", "COMMAND", NULL);
    table_mark_headings(table);
    for (size_t i = 0; i < listing->n_processes; i++)
        tabulate_process(table, listing->processes[i]);
    table_print(table);
    return true;
}

const Command command_proc_ls = {
    .name = "proc ls",
    .arguments = "VM",
    .summary = "List the processes that exec started",
    .example = "tine proc ls dev",
    .options = OPTIONS(&option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = ls_run,
};

static bool logs_run(Invocation *invocation, GError **error)
{
    Tine__V1__Attach attach = TINE__V1__ATTACH__INIT;
    attach.vm = invocation->arguments[0];
    attach.offset = invocation_number(invocation, "from");
    attach.follow = invocation_has(invocation, "follow");
    return process_id_parse(invocation, &attach.id, error) && attachment_read_log(&attach, error);
}

const Command command_proc_logs = {
    .name = "proc logs",
    .arguments = "VM ID",
    .summary = "Print a process's output",
    .example = "tine proc logs dev 3 -f",
    .options = OPTIONS(
        OPTION("follow", 'f', NULL, "Go on until the process ends"),
        OPTION("from", 0, "OFFSET", "Skip this many bytes of stdout and stderr", offset_parse)),
    .least_arguments = 2,
    .most_arguments = 2,
    .run = logs_run,
};

static bool wait_run(Invocation *invocation, GError **error)
{
    Tine__V1__WaitRequest request = TINE__V1__WAIT_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    if (!process_id_parse(invocation, &request.id, error))
        return false;
    auto_message Tine__V1__Process *process = rpc_call(PROCESSES, "Wait", &request.base, error);
    if (!process)
        return false;
    if (!process->exit)
        return fail(error, TINE_ERROR_FAILED, "the engine ended the wait without an exit status");
    if (invocation_has(invocation, "json"))
        json_print(&process->base);
    invocation->status = exit_status(process->exit);
    return true;
}

const Command command_proc_wait = {
    .name = "proc wait",
    .arguments = "VM ID",
    .summary = "Wait for a process to end, and pass on its status",
    .example = "tine proc wait dev \"$(tine exec dev -d -- make)\"",
    .options = OPTIONS(&option_json),
    .least_arguments = 2,
    .most_arguments = 2,
    .passes_status = true,
    .run = wait_run,
};

static bool kill_run(Invocation *invocation, GError **error)
{
    Tine__V1__KillRequest request = TINE__V1__KILL_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.signal = (int32_t)invocation_number(invocation, "signal");
    if (!process_id_parse(invocation, &request.id, error))
        return false;
    g_autoptr(ProtobufCMessage) response = rpc_call(PROCESSES, "Kill", &request.base, error);
    return response != NULL;
}

const Command command_proc_kill = {
    .name = "proc kill",
    .arguments = "VM ID",
    .summary = "Signal a process and all that it started",
    .example = "tine proc kill dev 3 --signal TERM",
    .options = OPTIONS(
        OPTION("signal", 's', "SIGNAL", "A name or a number (default: KILL)", signal_parse)),
    .least_arguments = 2,
    .most_arguments = 2,
    .run = kill_run,
};
