/* run: one command in a fresh VM. The VM is leased, so the engine removes it however this process
 * ends. clients/sandbox/ moves the workspace in and out. */
#include "grpc-api/clients/cli/streams/attachment.h"
#include "grpc-api/clients/cli/verbs/creation.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/signals.h"
#include "grpc-api/clients/sandbox/listing.h"
#include "grpc-api/clients/sandbox/workspace.h"

typedef struct {
    Invocation *invocation;
    bool applies;
    Workspace *workspace;
    const Tine__V1__Vm *vm;
    Execution execution;
} Run;

enum {
    COMMAND_OUTPUT_BYTES_MAX = 256,
};

typedef struct {
    GString *output; /* or NULL */
    bool succeeded;
} CommandResult;

static bool on_command_event(const void *response, void *data, GError **error)
{
    const Tine__V1__ProcessEvent *event = response;
    CommandResult *result = data;
    if (event->event_case == TINE__V1__PROCESS_EVENT__EVENT_OUTPUT && result->output &&
        result->output->len < COMMAND_OUTPUT_BYTES_MAX)
        g_string_append_len(result->output, (const char *)event->output->data.data,
                            (gssize)event->output->data.len);
    if (event->event_case == TINE__V1__PROCESS_EVENT__EVENT_EXIT)
        result->succeeded = event->exit->status == 0;
    return true;
}

/* Runs a command of our own. An empty `user` is the VM's default. */
static bool run_quietly(const Run *run, char **command, char *user, CommandResult *result,
                        GError **error)
{
    Tine__V1__Start start = TINE__V1__START__INIT;
    start.vm = run->vm->id;
    start.command = command;
    start.n_command = g_strv_length(command);
    start.user = user;
    start.directory = "/";
    Tine__V1__ExecRequest request = TINE__V1__EXEC_REQUEST__INIT;
    request.request_case = TINE__V1__EXEC_REQUEST__REQUEST_START;
    request.start = &start;
    g_auto(Rpc) rpc = {.receive = on_command_event, .data = result};
    return rpc_ask(&rpc, PROCESSES, "Exec", &request.base, error) && rpc_finish(&rpc, error);
}

/* Whom the command will run as; empty for root. Free with g_free(). */
static char *run_find_user(const Run *run)
{
    if (invocation_has(run->invocation, "user"))
        return g_strdup(invocation_text(run->invocation, "user"));
    auto_message Tine__V1__Resource *found = rpc_inspect(run->vm->image_id, NULL);
    if (found) {
        bool is_image = found->kind_case == TINE__V1__RESOURCE__KIND_IMAGE;
        return g_strdup(is_image && found->image->config ? found->image->config->user : "");
    }

    /* The image has been removed, or never came here, but the guest knows. */
    g_autoptr(GString) output = g_string_new(NULL);
    CommandResult result = {.output = output};
    bool found_user =
        run_quietly(run, (char *[]){"id", "-u", NULL}, "", &result, NULL) && result.succeeded;
    return g_strdup(found_user ? g_strstrip(output->str) : "");
}

/* The workspace arrives as root's. */
static bool run_chown_workspace(const Run *run, GError **error)
{
    g_autofree char *user = run_find_user(run);
    if (g_strv_contains((const char *[]){"", "root", "0", NULL}, user))
        return true;
    char *command[] = {"chown", "-hR", "--", user, GUEST_WORKSPACE, NULL};
    CommandResult result = {0};
    if (!run_quietly(run, command, "0", &result, error))
        return false;
    return result.succeeded ||
           fail(error, TINE_ERROR_FAILED,
                "cannot give the workspace to '%s': the VM needs that user, and chown", user);
}

/* What the command left running could be halfway through a file as that is read. */
static void run_end_processes(const Run *run)
{
    Tine__V1__KillRequest request = TINE__V1__KILL_REQUEST__INIT;
    request.vm = run->vm->id;
    request.id = run->execution.id;
    message_free(rpc_call(PROCESSES, "Kill", &request.base, NULL));
}

static bool run_command(Run *run, GError **error)
{
    Invocation *invocation = run->invocation;
    g_autofree char *directory =
        g_canonicalize_filename(invocation_text(invocation, "workdir"), GUEST_WORKSPACE);
    Tine__V1__Start start = TINE__V1__START__INIT;
    start.vm = run->vm->id;
    start.command = invocation->arguments + invocation->before_dashes;
    start.n_command = invocation->count - invocation->before_dashes;
    start.directory = directory;
    run->execution.leaves_stdout = invocation_has(invocation, "json");
    run->execution.vm_is_leased = true;
    if (!attachment_exec(invocation, start, &run->execution, error))
        return false;
    run_end_processes(run);
    return true;
}

static Tine__V1__Snapshot *run_keep_snapshot(const Run *run, GError **error)
{
    Tine__V1__TakeSnapshotRequest request = TINE__V1__TAKE_SNAPSHOT_REQUEST__INIT;
    request.vm = run->vm->id;
    request.name = invocation_text(run->invocation, "snapshot");
    g_autoptr(GError) failure = NULL;
    Tine__V1__Snapshot *snapshot = rpc_call(VMS, "TakeSnapshot", &request.base, &failure);
    if (!snapshot && *request.name) {
        text_report("%s; trying a generated name", failure->message);
        request.name = "";
        g_clear_error(&failure);
        snapshot = rpc_call(VMS, "TakeSnapshot", &request.base, &failure);
    }
    if (snapshot)
        text_report("kept the snapshot '%s'; 'tine cp %s:" GUEST_WORKSPACE " DIR' gets its files",
                    snapshot->name, snapshot->name);
    else
        fail(error, failure->code, "what was not applied is lost: %s", failure->message);
    return snapshot;
}

/* For a run that has failed, once its command has begun. */
static void run_keep_after_failure(const Run *run)
{
    if (!run->applies && !invocation_has(run->invocation, "snapshot"))
        return;
    g_autoptr(GError) error = NULL;
    auto_message Tine__V1__Snapshot *snapshot = run_keep_snapshot(run, &error);
    if (!snapshot)
        text_report("%s", error->message);
}

static bool run_finish(const Run *run, GPtrArray *changes, GError **error)
{
    const Invocation *invocation = run->invocation;
    if (run->applies)
        workspace_apply(run->workspace);
    if (!invocation_has(invocation, "json"))
        listing_print(changes, run->applies);
    bool keeps =
        invocation_has(invocation, "snapshot") || (run->applies && changes_leave_work(changes));
    auto_message Tine__V1__Snapshot *snapshot = keeps ? run_keep_snapshot(run, error) : NULL;

    Sandbox__Report report = SANDBOX__REPORT__INIT;
    report.status = invocation->status;
    report.timed_out = run->execution.timed_out;
    report.vm = run->vm->name;
    report.snapshot = snapshot ? snapshot->name : "";
    if (invocation_has(invocation, "json"))
        listing_print_json(report, changes);
    if (keeps && !snapshot)
        return false;
    size_t missed = changes_count(changes, SANDBOX__OUTCOME__OUTCOME_CONFLICT) +
                    changes_count(changes, SANDBOX__OUTCOME__OUTCOME_FAILED);
    return missed == 0 ||
           fail(error, TINE_ERROR_FAILED, "%zu of the changes could not be applied", missed);
}

static bool run_in_vm(Run *run, GError **error)
{
    if (!workspace_send(run->workspace, run->vm, error) || !run_chown_workspace(run, error))
        return false;
    GPtrArray *changes =
        run_command(run, error) ? workspace_compare(run->workspace, run->vm, error) : NULL;
    if (!changes) {
        if (run->execution.started)
            run_keep_after_failure(run);
        return false;
    }
    /* Ctrl-C must wait, or some changes would be applied and the rest lost without a report. */
    if (run->applies)
        signals_hold();
    bool finished = run_finish(run, changes, error);
    signals_release();
    return finished;
}

/* The engine would remove the VM when the lease ends, but that is after `tine` has exited. */
static void vm_remove(const Tine__V1__Vm *vm)
{
    Tine__V1__RemoveRequest request = TINE__V1__REMOVE_REQUEST__INIT;
    request.reference = vm->id;
    request.force = true;
    message_free(rpc_call(VMS, "Remove", &request.base, NULL));
}

static bool run_run(Invocation *invocation, GError **error)
{
    if (invocation->before_dashes > 1 || invocation->before_dashes == invocation->count)
        return invocation_misuse(invocation, error, "run needs -- and then a command");
    if (!invocation_has(invocation, "workspace"))
        return invocation_misuse(invocation, error, "run needs --workspace DIR");
    Run run = {.invocation = invocation, .applies = invocation_has(invocation, "apply")};
    WorkspaceOptions options = {.applies = run.applies};
    options.includes.texts = invocation_texts(invocation, "include", &options.includes.count);
    options.excludes.texts = invocation_texts(invocation, "exclude", &options.excludes.count);
    g_autoptr(Workspace) workspace = run.workspace =
        workspace_open(invocation_text(invocation, "workspace"), &options, error);
    g_auto(Creation) lease = {0};
    char *source = invocation->before_dashes ? invocation->arguments[0] : "";
    if (!workspace || !creation_start(&lease, invocation, "Lease", source, error))
        return false;
    run.vm = lease.vm;
    bool succeeded = run_in_vm(&run, error);
    vm_remove(lease.vm);
    if (!succeeded)
        invocation->status = EXIT_OWN_FAILURE;
    return succeeded;
}

const Command command_run = {
    .name = "run",
    .arguments = "[REF] -- CMD...",
    .summary = "Run a command on a copy of a folder in a fresh VM, and list what it changed",
    .example = "tine run build --workspace . --apply -- make format",
    .options = OPTIONS(
        OPTION("workspace", 0, "DIR", "The folder to copy to " GUEST_WORKSPACE),
        OPTION("include", 0, "PATTERN", "Send these too, though git ignores them", pattern_check),
        OPTION("exclude", 0, "PATTERN", "Neither send these nor bring them back", pattern_check),
        OPTION("apply", 0, NULL, "Bring the changes back, but not into .git or over your own"),
        OPTION("snapshot", 0, "NAME", "Keep the VM's end as a snapshot"), &option_interactive,
        &option_tty, &option_env,
        OPTION("workdir", 'w', "DIR", "Start in this folder, relative to " GUEST_WORKSPACE),
        &option_user, &option_exec_timeout, CREATION_OPTIONS,
        OPTION("json", 0, NULL, "Print the changes as JSON, and all output on stderr")),
    .least_arguments = 1,
    .most_arguments = SIZE_MAX,
    .takes_program = true,
    .passes_status = true,
    .run = run_run,
};
