/* tine.v1.Recordings. */
#include "engine/operations/replay/replay.h"
#include "grpc-api/proto/tine/v1/recordings.pb-c.h"
#include "grpc-api/server/resource.h"
#include "grpc-api/server/service.h"

typedef struct {
    void *request;
    Errand *errand;
    void *last_event;
} Showing;

static void showing_free(void *data)
{
    Showing *showing = data;
    message_free(showing->request);
    message_free(showing->last_event);
    g_free(showing);
}

static void showing_finish(void *data, Call *call)
{
    Showing *showing = data;
    answer_send(call, g_steal_pointer(&showing->last_event), NULL);
    showing_free(showing);
}

/* The two kinds of event encode progress and output alike, so these two serve both calls. */

static void send_progress(Call *call, const char *step, uint64_t done, uint64_t total)
{
    progress_send(call, &tine__v1__record_event__descriptor, step, done, total);
}

static bool send_output(const Agent__Output *given, void *data, GError **error)
{
    const Showing *showing = data;
    Tine__V1__Output output = TINE__V1__OUTPUT__INIT;
    output.offset = given->offset;
    output.data = given->data;
    output.stderr = given->stderr;
    Tine__V1__RecordEvent event = TINE__V1__RECORD_EVENT__INIT;
    event.event_case = TINE__V1__RECORD_EVENT__EVENT_OUTPUT;
    event.output = &output;
    return errand_send(showing->errand, &event.base, error);
}

static bool record_work(void *data, Engine *engine, Task *task, GError **error)
{
    Showing *showing = data;
    const Tine__V1__RecordRequest *request = showing->request;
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
        .data = showing,
    };
    g_autoptr(Entry) entry = engine_record(engine, &options, task, error);
    if (!entry)
        return false;
    Tine__V1__RecordEvent *event = message_new(&tine__v1__record_event__descriptor);
    event->event_case = TINE__V1__RECORD_EVENT__EVENT_RECORDING;
    event->recording = recording_to_api(entry);
    showing->last_event = event;
    return true;
}

static bool send_address(const char *address, void *data, GError **error)
{
    const Showing *showing = data;
    Tine__V1__ReplayEvent event = TINE__V1__REPLAY_EVENT__INIT;
    event.event_case = TINE__V1__REPLAY_EVENT__EVENT_DEBUGGER_ADDRESS;
    event.debugger_address = (char *)address;
    return errand_send(showing->errand, &event.base, error);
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

static bool replay_work(void *data, Engine *engine, Task *task, GError **error)
{
    Showing *showing = data;
    const Tine__V1__ReplayRequest *request = showing->request;
    const ReplayOptions options = {
        .recording = request->recording,
        .snapshot = request->snapshot,
        .output = send_output,
        .listening = request->debug ? send_address : NULL,
        .debugger_port = request->debugger_port,
        .data = showing,
    };
    g_autoptr(Replay) replay = engine_replay(engine, &options, task, error);
    if (!replay)
        return false;
    Tine__V1__ReplayEvent *event = message_new(&tine__v1__replay_event__descriptor);
    event->event_case = TINE__V1__REPLAY_EVENT__EVENT_RESULT;
    event->result = result_to_api(replay);
    showing->last_event = event;
    return true;
}

static void showing_begin(Daemon *daemon, Call *call, const ErrandType *type, const void *request)
{
    Showing *showing = g_new(Showing, 1);
    *showing = (Showing){.request = message_copy(request)};
    errand_start_sending(daemon, call, type, send_progress, showing, &showing->errand);
}

static void record_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const ErrandType type = {record_work, showing_finish, showing_free};
    showing_begin(daemon, call, &type, request);
}

static void replay_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const ErrandType type = {replay_work, showing_finish, showing_free};
    showing_begin(daemon, call, &type, request);
}

const Method recordings_methods[] = {
    {.name = "Record", .begin = record_begin},
    {.name = "Replay", .begin = replay_begin},
    {0},
};
