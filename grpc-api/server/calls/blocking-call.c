/* Only the loop thread may touch a Call, so the worker posts to the loop whatever it has to send.
 * For a message, it then waits until the loop has queued it and the client is not behind. For a
 * progress report it does not wait: a newer report replaces one that has not been sent yet. Posted
 * functions run in order, so all of them have run before on_work_done() frees the BlockingCall. */
#include "grpc-api/server/calls/blocking-call.h"

#include "cow-store/base/scope.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"

enum {
    /* This is also the limit on their threads. */
    BLOCKING_CALL_LIMIT = 4096,
};

typedef struct {
    char *step;
    uint64_t done;
    uint64_t total;
} Report;

struct BlockingCall {
    Daemon *daemon;
    GList in_daemon;
    Call *call; /* NULL once it has ended */
    const BlockingCallType *type;
    const ProtobufCMessageDescriptor *response_type;
    void *data;
    Task *task;
    ProtobufCMessage *response;
    GError *error;

    pthread_mutex_t mutex; /* guards the rest; a Task's lock may be taken inside it */
    Report report;         /* has a step from when report_deliver() is posted until it runs */
    const ProtobufCMessage *outgoing; /* likewise for outgoing_deliver() */
    bool congested;
    Condition sent;
};

static const CallHandlers no_handlers;

/* Progress */

static Report report_exchange(BlockingCall *blocking, Report report)
{
    LOCK_SCOPE(&blocking->mutex);
    Report previous = blocking->report;
    blocking->report = report;
    return previous;
}

static const ProtobufCFieldDescriptor *progress_field(const ProtobufCMessageDescriptor *type)
{
    return type ? protobuf_c_message_descriptor_get_field_by_name(type, "progress") : NULL;
}

/* `type` has its field `progress` in a oneof. */
static void report_send(Call *call, const ProtobufCMessageDescriptor *type, const Report *report)
{
    Tine__V1__Progress progress = TINE__V1__PROGRESS__INIT;
    progress.step = report->step;
    progress.done = report->done;
    progress.total = report->total;
    const ProtobufCFieldDescriptor *field = progress_field(type);
    g_autofree ProtobufCMessage *event = message_new(type);
    G_STRUCT_MEMBER(uint32_t, event, field->quantifier_offset) = field->id;
    G_STRUCT_MEMBER(void *, event, field->offset) = &progress;
    call_send(call, event);
}

static void report_deliver(void *data)
{
    BlockingCall *blocking = data;
    Report report = report_exchange(blocking, (Report){0});
    if (blocking->call && !call_is_congested(blocking->call))
        report_send(blocking->call, blocking->response_type, &report);
    g_free(report.step);
}

static void on_progress(const char *step, uint64_t done, uint64_t total, void *data)
{
    BlockingCall *blocking = data;
    Report unsent = report_exchange(blocking, (Report){g_utf8_make_valid(step, -1), done, total});
    if (!unsent.step)
        loop_post(blocking->daemon->context, report_deliver, blocking);
    g_free(unsent.step);
}

/* Messages */

static void outgoing_deliver(void *data)
{
    BlockingCall *blocking = data;
    LOCK_SCOPE(&blocking->mutex);
    if (blocking->call)
        call_send(blocking->call, blocking->outgoing);
    blocking->outgoing = NULL;
    blocking->congested = blocking->call && call_is_congested(blocking->call);
    condition_broadcast(&blocking->sent);
}

static void on_call_drained(Call *call, void *data)
{
    BlockingCall *blocking = data;
    LOCK_SCOPE(&blocking->mutex);
    blocking->congested = false;
    condition_broadcast(&blocking->sent);
}

bool blocking_call_send(BlockingCall *blocking, const ProtobufCMessage *message, GError **error)
{
    LOCK_SCOPE(&blocking->mutex);
    blocking->outgoing = message;
    loop_post(blocking->daemon->context, outgoing_deliver, blocking);
    while (blocking->outgoing) /* which is the caller's, so even a cancelled call must wait */
        condition_wait(&blocking->sent, &blocking->mutex, NULL, TIME_NEVER);
    while (blocking->congested && task_check(blocking->task, NULL))
        condition_wait(&blocking->sent, &blocking->mutex, blocking->task, TIME_NEVER);
    return task_check(blocking->task, error);
}

bool blocking_call_await_cancel(BlockingCall *blocking, GError **error)
{
    LOCK_SCOPE(&blocking->mutex);
    while (task_check(blocking->task, error))
        condition_wait(&blocking->sent, &blocking->mutex, blocking->task, TIME_NEVER);
    return false;
}

bool blocking_call_respond(BlockingCall *blocking, void *response)
{
    blocking->response = response;
    return response != NULL;
}

/* Starting and ending */

static void run_work(void *data)
{
    BlockingCall *blocking = data;
    if (task_check(blocking->task, &blocking->error))
        blocking->type->work(blocking, blocking->data, blocking->task, &blocking->error);
}

/* Finishes the call, unless the type's `resume` takes it over. Returns whether that did. */
static bool resume_or_finish(BlockingCall *blocking, Call *call)
{
    call_set_handlers(call, &no_handlers, NULL);
    call_set_paused(call, false);
    if (!blocking->error && blocking->type->resume) {
        blocking->type->resume(call, blocking->data);
        return true;
    }
    if (!blocking->error && blocking->response)
        call_send(call, blocking->response);
    if (blocking->daemon->stopping &&
        g_error_matches(blocking->error, TINE_ERROR, TINE_ERROR_CANCELLED))
        finish_as_stopping(call);
    else
        call_finish(call, blocking->error);
    return false;
}

static void on_work_done(void *data)
{
    BlockingCall *blocking = data;
    if (!blocking->call || !resume_or_finish(blocking, blocking->call))
        blocking->type->free(blocking->data);
    g_queue_unlink(&blocking->daemon->blocking_calls, &blocking->in_daemon);
    task_free(blocking->task);
    message_free(blocking->response);
    g_clear_error(&blocking->error);
    pthread_mutex_destroy(&blocking->mutex);
    g_free(blocking);
}

static void on_call_ended(Call *call, const GError *error, void *data)
{
    BlockingCall *blocking = data;
    blocking->call = NULL;
    task_cancel(blocking->task);
}

void blocking_call_start(Daemon *daemon, Call *call, const BlockingCallType *type,
                         const ProtobufCMessageDescriptor *response_type, void *data)
{
    static const CallHandlers handlers = {.drained = on_call_drained, .ended = on_call_ended};
    if (daemon->blocking_calls.length >= BLOCKING_CALL_LIMIT) {
        call_set_handlers(call, &no_handlers, NULL); /* the old `ended` may free `data` too */
        type->free(data);
        call_finish_with_status(call, STATUS_RESOURCE_EXHAUSTED,
                                "the engine has too many calls waiting: try again later");
        return;
    }

    BlockingCall *blocking = g_new(BlockingCall, 1);
    *blocking = (BlockingCall){
        .daemon = daemon,
        .in_daemon.data = blocking,
        .call = call,
        .type = type,
        .response_type = response_type,
        .data = data,
        .task = task_new(progress_field(response_type) ? on_progress : NULL, blocking),
    };
    pthread_mutex_init(&blocking->mutex, NULL);
    g_queue_push_tail_link(&daemon->blocking_calls, &blocking->in_daemon);
    call_set_paused(call, true);
    call_set_handlers(call, &handlers, blocking);
    daemon_run_on_worker(daemon, run_work, on_work_done, blocking);
}

void blocking_calls_interrupt(Daemon *daemon)
{
    for (GList *link = daemon->blocking_calls.head; link; link = link->next)
        task_interrupt(((BlockingCall *)link->data)->task, ENGINE_STOPPED);
}
