/* record and replay. Their stdout is the command's, so what they make is named on stderr. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/arguments/options.h"
#include "grpc-api/clients/cli/streams/attachment.h"
#include "grpc-api/clients/cli/streams/relay.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/progress.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/remote.h"
#include "grpc-api/proto/tine/v1/recordings.pb-c.h"

#define RECORDINGS (&tine__v1__recordings__descriptor)

typedef struct {
    bool json; /* stdout is for that, so all output goes to stderr */
    Relay *relay;
    Progress *progress; /* until the first output, which a bar would garble */
    ProtobufCMessage *result;
} ReplayCall;

static void show_progress(ReplayCall *call, const Tine__V1__Progress *progress)
{
    if (call->progress)
        progress_update(call->progress, progress->step, progress->done, progress->total);
}

static void show_output(ReplayCall *call, const Tine__V1__Output *output)
{
    g_clear_pointer(&call->progress, progress_free);
    relay_write(call->relay, output->stderr || call->json ? STDERR_FILENO : STDOUT_FILENO,
                output->data.data, output->data.len);
}

static void keep_result(ReplayCall *call, const ProtobufCMessage *result)
{
    message_free(call->result);
    call->result = message_copy(result);
}

/* Returns the call's result, which under --json it has printed. */
static void *call_and_wait(const Invocation *invocation, const char *method,
                           const ProtobufCMessage *request,
                           bool (*receive)(const void *event, void *data, GError **error),
                           GError **error)
{
    ReplayCall call = {.json = invocation_has(invocation, "json")};
    g_auto(Rpc) rpc = {.receive = receive, .data = &call};
    if (!rpc_ask(&rpc, RECORDINGS, method, request, error))
        return NULL;
    g_autoptr(Relay) relay = call.relay = relay_new(&rpc);
    call.progress = progress_new(PROGRESS_QUIET);
    bool finished = relay_finish(relay, error);
    g_clear_pointer(&call.progress, progress_free);
    g_autoptr(ProtobufCMessage) result = call.result;
    if (finished && !result)
        fail(error, TINE_ERROR_FAILED, "the engine ended the call without a result");
    if (!finished || !result)
        return NULL;
    if (call.json)
        json_print(result);
    return g_steal_pointer(&result);
}

static bool on_record_event(const void *response, void *data, GError **error)
{
    const Tine__V1__RecordEvent *event = response;
    if (event->event_case == TINE__V1__RECORD_EVENT__EVENT_PROGRESS)
        show_progress(data, event->progress);
    else if (event->event_case == TINE__V1__RECORD_EVENT__EVENT_OUTPUT)
        show_output(data, event->output);
    else if (event->event_case == TINE__V1__RECORD_EVENT__EVENT_RECORDING &&
             event->recording->outcome)
        keep_result(data, &event->recording->base);
    return true;
}

static bool record_run(Invocation *invocation, GError **error)
{
    Tine__V1__Policy policy = policy_from_options(invocation);
    Tine__V1__RecordRequest request = TINE__V1__RECORD_REQUEST__INIT;
    request.source = invocation->arguments[0];
    request.name = invocation_text(invocation, "name");
    request.cold = invocation_has(invocation, "cold");
    request.policy = &policy;
    request.no_network = invocation_has(invocation, "no-network");
    request.command = invocation->arguments + 1;
    request.n_command = invocation->count - 1;
    request.directory = invocation_text(invocation, "workdir");
    request.user = invocation_text(invocation, "user");
    request.timeout_ms = invocation_number(invocation, "timeout");
    invocation_put_pairs(invocation, &request.base, "environment", "env");
    invocation_put_pairs(invocation, &request.base, "labels", "label");
    auto_message Tine__V1__Recording *recording =
        call_and_wait(invocation, "Record", &request.base, on_record_event, error);
    if (!recording)
        return false;

    const Tine__V1__Outcome *outcome = recording->outcome;
    text_report("recorded '%s': %" PRIu64 " instructions%s", recording->name, outcome->instructions,
                outcome->timed_out ? ", up to its timeout" : "");
    invocation->status =
        exit_status(&(Tine__V1__Exit){.status = outcome->status, .timed_out = outcome->timed_out});
    return true;
}

const Command command_record = {
    .name = "record",
    .arguments = "REF -- CMD...",
    .summary = "Run a command in a fork, so that it can be replayed exactly",
    .example = "tine record dev --name flake -w /src -- make test",
    .options = OPTIONS(OPTION("name", 0, "NAME", "Call the recording this"),
                       OPTION("cold", 0, NULL, "Boot the disk first, under TCG with one CPU"),
                       &option_env, &option_workdir, &option_user, &option_exec_timeout,
                       OPTION_LABEL("Mark the recording"), POLICY_OPTIONS, &option_no_network,
                       &option_json),
    .least_arguments = 2,
    .most_arguments = SIZE_MAX,
    .takes_program = true,
    .passes_status = true,
    .run = record_run,
};

static bool on_replay_event(const void *response, void *data, GError **error)
{
    const Tine__V1__ReplayEvent *event = response;
    ReplayCall *call = data;
    if (event->event_case == TINE__V1__REPLAY_EVENT__EVENT_PROGRESS) {
        show_progress(call, event->progress);
    } else if (event->event_case == TINE__V1__REPLAY_EVENT__EVENT_OUTPUT) {
        show_output(call, event->output);
    } else if (event->event_case == TINE__V1__REPLAY_EVENT__EVENT_RESULT) {
        keep_result(call, &event->result->base);
    } else if (event->event_case == TINE__V1__REPLAY_EVENT__EVENT_DEBUGGER_ADDRESS) {
        g_clear_pointer(&call->progress, progress_free);
        text_report("waiting for a debugger%s: gdb -ex 'target remote %s'",
                    engine_is_remote() ? " on the engine's host" : "", event->debugger_address);
    }
    return true;
}

static bool replay_run(Invocation *invocation, GError **error)
{
    Tine__V1__ReplayRequest request = TINE__V1__REPLAY_REQUEST__INIT;
    request.recording = invocation->arguments[0];
    request.snapshot = invocation_text(invocation, "snapshot");
    request.debug = invocation_has(invocation, "gdb");
    request.debugger_port = (uint32_t)invocation_number(invocation, "gdb");
    auto_message Tine__V1__ReplayResult *result =
        call_and_wait(invocation, "Replay", &request.base, on_replay_event, error);
    if (!result)
        return false;
    if (!result->exact || !result->replayed)
        return fail(error, TINE_ERROR_FAILED, "the replay of '%s' is not exact: %s",
                    request.recording, result->divergence);
    const Tine__V1__Outcome *outcome = result->replayed;
    text_report("exact: %" PRIu64
                " instructions, status %d, output %.12s, memory %.12s, disk %.12s",
                outcome->instructions, outcome->status, outcome->output_hash, outcome->memory_hash,
                outcome->disk_hash);
    return true;
}

static bool port_parse(const char *text, uint64_t *port, GError **error)
{
    return number_parse(text, 0, UINT16_MAX, port, error);
}

const Command command_replay = {
    .name = "replay",
    .arguments = "RECORDING",
    .summary = "Execute a recording again, and exit 0 only if it comes out the same",
    .example = "tine replay flake --snapshot flake-end",
    .options = OPTIONS(
        OPTION("gdb", 0, "PORT", "Wait for a debugger on this port; 0 picks one", port_parse),
        OPTION("snapshot", 0, "NAME", "Keep the end state as a snapshot"), &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = replay_run,
};
