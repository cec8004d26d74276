/* tine.v1.Recordings */
#include "engine/operations/replay/replay.h"
#include "grpc-api/proto/tine/v1/recordings.pb-c.h"
#include "grpc-api/server/calls/convert.h"
#include "grpc-api/server/services/services.h"

/* RecordEvent and ReplayEvent encode output alike, so this serves both methods. */
static bool send_output(const Agent__Output *given, void *blocking, GError **error)
{
    Tine__V1__Output output = TINE__V1__OUTPUT__INIT;
    output.offset = given->offset;
    output.data = given->data;
    output.stderr = given->stderr;
    Tine__V1__RecordEvent event = TINE__V1__RECORD_EVENT__INIT;
    event.event_case = TINE__V1__RECORD_EVENT__EVENT_OUTPUT;
    event.output = &output;
    return blocking_call_send(blocking, &event.base, error);
}

static bool record_command(Engine *engine, const void *message, BlockingCall *blocking, Task *task,
                           GError **error)
{
    const Tine__V1__RecordRequest *request = message;
    Agent__Start start = AGENT__START__INIT;
    start.command = request->command;
    start.n_command = request->n_command;
    start.environment = (Agent__Variable **)request->environment;
    start.n_environment = request->n_environment;
    start.directory = request->directory;
    start.user = request->user;
    start.timeout_ms = request->timeout_ms;
    g_autoptr(GHashTable) labels = labels_from_api(request);
    const RecordOptions options = {
        .source = request->source,
        .name = request->name,
        .cold = request->cold,
        .labels = labels,
        .policy = {policy_from_api(request->policy), request->no_network},
        .start = &start,
        .output = send_output,
        .data = blocking,
    };
    g_autoptr(Entry) entry = engine_record(engine, &options, task, error);
    if (!entry)
        return false;
    Tine__V1__RecordEvent *event = message_new(&tine__v1__record_event__descriptor);
    event->event_case = TINE__V1__RECORD_EVENT__EVENT_RECORDING;
    event->recording = recording_to_api(entry);
    return blocking_call_respond(blocking, event);
}

static bool send_address(const char *address, void *blocking, GError **error)
{
    Tine__V1__ReplayEvent event = TINE__V1__REPLAY_EVENT__INIT;
    event.event_case = TINE__V1__REPLAY_EVENT__EVENT_DEBUGGER_ADDRESS;
    event.debugger_address = (char *)address;
    return blocking_call_send(blocking, &event.base, error);
}

static Tine__V1__ReplayResult *result_to_api(const Replay *replay)
{
    Tine__V1__ReplayResult *result = message_new(&tine__v1__replay_result__descriptor);
    Record__Outcome replayed = outcome_to_record(&replay->outcome);
    result->exact = !replay->divergence;
    result->divergence = text_to_api(replay->divergence ?: "");
    result->recorded = outcome_to_api(replay->recording->recording->outcome);
    result->replayed = replay->completed ? outcome_to_api(&replayed) : NULL;
    result->snapshot = replay->snapshot ? snapshot_to_api(replay->snapshot) : NULL;
    return result;
}

static bool replay_recording(Engine *engine, const void *message, BlockingCall *blocking,
                             Task *task, GError **error)
{
    const Tine__V1__ReplayRequest *request = message;
    const ReplayOptions options = {
        .recording = request->recording,
        .snapshot = request->snapshot,
        .output = send_output,
        .listening = request->debug ? send_address : NULL,
        .debugger_port = request->debugger_port,
        .data = blocking,
    };
    g_autoptr(Replay) replay = engine_replay(engine, &options, task, error);
    if (!replay)
        return false;
    Tine__V1__ReplayEvent *event = message_new(&tine__v1__replay_event__descriptor);
    event->event_case = TINE__V1__REPLAY_EVENT__EVENT_RESULT;
    event->result = result_to_api(replay);
    return blocking_call_respond(blocking, event);
}

static const Method methods[] = {
    {"Record", serve_on_worker, .stream = record_command},
    {"Replay", serve_on_worker, .stream = replay_recording},
    {0},
};

const Service recordings_service = {&tine__v1__recordings__descriptor, methods};
