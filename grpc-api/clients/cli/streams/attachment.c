#include "grpc-api/clients/cli/streams/attachment.h"

#include <glib-unix.h>
#include <inttypes.h>
#include <string.h>

#include "grpc-api/clients/cli/output/event.h"
#include "grpc-api/clients/cli/streams/relay.h"
#include "grpc-api/clients/cli/streams/terminal.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/text.h"

enum {
    DENIALS_SHOWN = 3,
};

typedef struct {
    Rpc rpc;
    Relay *relay;
    const char *vm;
    const Tine__V1__Start *start; /* NULL where only the log is read */
    guint resizing;
    Execution *execution;
    uint64_t offset; /* of the next byte of output */
    bool exited;
    Tine__V1__Exit exit;
} Attachment;

int exit_status(const Tine__V1__Exit *exit)
{
    if (exit->timed_out)
        return EXIT_TIMED_OUT;
    /* Cut to eight bits, 256 would read as success. */
    return exit->status >= 0 && exit->status <= 255 ? exit->status : 255;
}

static void send_input(Attachment *attachment, Tine__V1__Input *input)
{
    Tine__V1__ExecRequest request = TINE__V1__EXEC_REQUEST__INIT;
    request.request_case = TINE__V1__EXEC_REQUEST__REQUEST_INPUT;
    request.input = input;
    rpc_send(&attachment->rpc, &request.base);
}

/* The end of stdin does not end the requests, since a terminal can still be resized. */
static void on_stdin(ProtobufCBinaryData bytes, void *data)
{
    Tine__V1__Input input = TINE__V1__INPUT__INIT;
    if (bytes.len > 0) {
        input.input_case = TINE__V1__INPUT__INPUT_STDIN;
        input.stdin = bytes;
    } else {
        input.input_case = TINE__V1__INPUT__INPUT_CLOSE_STDIN;
        input.close_stdin = true;
    }
    send_input(data, &input);
}

static gboolean on_resize(void *data)
{
    Tine__V1__TerminalSize size = terminal_size();
    Tine__V1__Input input = TINE__V1__INPUT__INIT;
    input.input_case = TINE__V1__INPUT__INPUT_RESIZE;
    input.resize = &size;
    send_input(data, &input);
    return G_SOURCE_CONTINUE;
}

/* The terminal is made raw, and stdin is read, only once the process has started. So Ctrl-C can end
 * the wait for that, and a call that fails consumes no input. */
static void on_started(Attachment *attachment, const Tine__V1__Process *process)
{
    attachment->execution->started = true;
    attachment->execution->id = process->id;
    if (!attachment->start || !attachment->start->stdin)
        return;
    if (attachment->start->terminal)
        terminal_make_raw();
    relay_read(attachment->relay, on_stdin);
}

static void on_dropped(Attachment *attachment, const Tine__V1__Dropped *dropped)
{
    g_autofree char *notice = g_strdup_printf(
        "tine: %" PRIu64 " bytes of output from offset %" PRIu64 " on were dropped\n",
        dropped->size_bytes, dropped->offset);
    relay_write(attachment->relay, STDERR_FILENO, notice, strlen(notice));
    attachment->offset = dropped->offset + dropped->size_bytes;
}

static void on_output(Attachment *attachment, const Tine__V1__Output *output)
{
    bool to_stderr = output->stderr || attachment->execution->leaves_stdout;
    relay_write(attachment->relay, to_stderr ? STDERR_FILENO : STDOUT_FILENO, output->data.data,
                output->data.len);
    attachment->offset = output->offset + output->data.len;
}

static bool on_event(const void *response, void *data, GError **error)
{
    const Tine__V1__ProcessEvent *event = response;
    Attachment *attachment = data;
    switch (event->event_case) {
    case TINE__V1__PROCESS_EVENT__EVENT_STARTED:
        on_started(attachment, event->started);
        break;
    case TINE__V1__PROCESS_EVENT__EVENT_OUTPUT:
        on_output(attachment, event->output);
        break;
    case TINE__V1__PROCESS_EVENT__EVENT_DROPPED:
        on_dropped(attachment, event->dropped);
        break;
    case TINE__V1__PROCESS_EVENT__EVENT_EXIT:
        attachment->exited = true;
        attachment->exit = *event->exit;
        break;
    default:
        break;
    }
    return true;
}

static void on_drained(void *data)
{
    Attachment *attachment = data;
    relay_resume_reading(attachment->relay);
}

static bool attachment_run(Attachment *attachment, const char *method,
                           const ProtobufCMessage *request, GError **error)
{
    attachment->rpc = (Rpc){.receive = on_event, .drained = on_drained, .data = attachment};
    if (!rpc_open(&attachment->rpc, PROCESSES, method, request, error))
        return false;
    g_autoptr(Relay) relay = attachment->relay = relay_new(&attachment->rpc);
    if (attachment->start && attachment->start->terminal)
        attachment->resizing = g_unix_signal_add(SIGWINCH, on_resize, attachment);

    g_autoptr(GError) failure = NULL;
    bool finished = relay_finish(relay, &failure);
    g_clear_handle_id(&attachment->resizing, g_source_remove);
    terminal_restore();
    rpc_clear(&attachment->rpc);

    if (attachment->execution->started && !attachment->execution->vm_is_leased &&
        g_error_matches(failure, TINE_ERROR, TINE_ERROR_UNAVAILABLE))
        return fail(error, TINE_ERROR_UNAVAILABLE,
                    "%s; go on with 'tine proc logs %s %" PRIu64 " -f --from %" PRIu64 "'",
                    failure->message, attachment->vm, attachment->execution->id,
                    attachment->offset);
    if (!finished)
        g_propagate_error(error, g_steal_pointer(&failure));
    return finished;
}

/* Says on stderr what the VM was denied while a process ran. Errors are ignored here, so that
 * the process's own status is still passed on. */
static void denials_report(const char *vm, uint64_t process_id, bool vm_lasts)
{
    Tine__V1__ListDenialsRequest request = TINE__V1__LIST_DENIALS_REQUEST__INIT;
    request.vm = (char *)vm;
    request.process_id = process_id;
    auto_message Tine__V1__Events *denials = rpc_call(AUDIT, "ListDenials", &request.base, NULL);
    size_t count = denials ? denials->n_events : 0;
    for (size_t i = count - MIN(count, DENIALS_SHOWN); i < count; i++) {
        g_autofree char *line = denial_describe(denials->events[i], vm_lasts);
        text_report("%s", line);
    }
}

static bool start_attached(Invocation *invocation, Tine__V1__Start *start, Execution *execution,
                           GError **error)
{
    Tine__V1__ExecRequest request = TINE__V1__EXEC_REQUEST__INIT;
    request.request_case = TINE__V1__EXEC_REQUEST__REQUEST_START;
    request.start = start;
    Attachment attachment = {.vm = start->vm, .start = start, .execution = execution};
    if (!attachment_run(&attachment, "Exec", &request.base, error))
        return false;
    if (!attachment.exited)
        return fail(error, TINE_ERROR_FAILED, "the engine ended the call without an exit status");
    execution->timed_out = attachment.exit.timed_out;
    if (execution->timed_out)
        text_report("the command was killed after its timeout of %s",
                    invocation_text(invocation, "timeout"));
    invocation->status = exit_status(&attachment.exit);
    denials_report(start->vm, execution->id, !execution->vm_is_leased);
    return true;
}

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

bool attachment_start(Invocation *invocation, Tine__V1__Start start, bool with_terminal,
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
                        : start_attached(invocation, &start, execution, error);
}

bool attachment_exec(Invocation *invocation, Tine__V1__Start start, Execution *execution,
                     GError **error)
{
    bool tty = invocation_has(invocation, "tty");
    start.detach = invocation_has(invocation, "detach");
    start.stdin =
        invocation_has(invocation, "interactive") || (tty && !start.detach && isatty(STDIN_FILENO));
    return attachment_start(invocation, start, tty, execution, error);
}

bool attachment_read_log(Tine__V1__Attach *attach, GError **error)
{
    Tine__V1__AttachRequest request = TINE__V1__ATTACH_REQUEST__INIT;
    request.request_case = TINE__V1__ATTACH_REQUEST__REQUEST_ATTACH;
    request.attach = attach;
    Attachment attachment = {
        .vm = attach->vm, .offset = attach->offset, .execution = &(Execution){0}};
    return attachment_run(&attachment, "Attach", &request.base, error);
}
