#include "grpc-api/server/errand.h"

#include "cow-store/base/scope.h"
#include "engine/host/deadline.h"

enum {
    /* This is also the limit on their threads. */
    ERRAND_LIMIT = 4096,
    CANCEL_CHECK_MS = 100,
};

typedef struct {
    char *step;
    uint64_t done;
    uint64_t total;
} Report;

struct Errand {
    Daemon *daemon;
    GList in_errands;
    Call *call; /* NULL once it has ended */
    const ErrandType *type;
    ErrandProgressFunc progress;
    void *data;
    Task *task;
    GError *error;

    pthread_mutex_t mutex;
    Report report; /* under the mutex; it has a step while a delivery is on its way */
    /* Also under the mutex: what errand_send() waits for. */
    const ProtobufCMessage *outgoing;
    bool congested;
    pthread_cond_t sent;
};

static const CallHandlers no_handlers;

static Report report_exchange(Errand *errand, Report report)
{
    LOCK_SCOPE(&errand->mutex);
    Report previous = errand->report;
    errand->report = report;
    return previous;
}

static void report_deliver(void *data)
{
    Errand *errand = data;
    Report report = report_exchange(errand, (Report){0});
    if (errand->call && !call_is_congested(errand->call))
        errand->progress(errand->call, report.step, report.done, report.total);
    g_free(report.step);
}

static void on_progress(const char *step, uint64_t done, uint64_t total, void *data)
{
    Errand *errand = data;
    Report overtaken = report_exchange(errand, (Report){g_utf8_make_valid(step, -1), done, total});
    if (!overtaken.step)
        loop_post(errand->daemon->context, report_deliver, errand);
    g_free(overtaken.step);
}

static void outgoing_deliver(void *data)
{
    Errand *errand = data;
    LOCK_SCOPE(&errand->mutex);
    if (errand->call)
        call_send(errand->call, errand->outgoing);
    errand->outgoing = NULL;
    errand->congested = errand->call && call_is_congested(errand->call);
    pthread_cond_signal(&errand->sent);
}

static void on_call_drained(Call *call, void *data)
{
    Errand *errand = data;
    LOCK_SCOPE(&errand->mutex);
    errand->congested = false;
    pthread_cond_signal(&errand->sent);
}

/* With the mutex held. Nothing signals that a task is cancelled, so this returns now and then. */
static void errand_doze(Errand *errand)
{
    struct timespec until = deadline_after(CANCEL_CHECK_MS);
    deadline_wait(&until, &errand->sent, &errand->mutex);
}

bool errand_send(Errand *errand, const ProtobufCMessage *message, GError **error)
{
    LOCK_SCOPE(&errand->mutex);
    errand->outgoing = message;
    loop_post(errand->daemon->context, outgoing_deliver, errand);
    while (errand->outgoing || (errand->congested && task_check(errand->task, NULL)))
        errand_doze(errand);
    return task_check(errand->task, error);
}

bool errand_await_cancel(Errand *errand, GError **error)
{
    LOCK_SCOPE(&errand->mutex);
    while (task_check(errand->task, error))
        errand_doze(errand);
    return false;
}

static void errand_work(void *data)
{
    Errand *errand = data;
    if (task_check(errand->task, &errand->error))
        errand->type->work(errand->data, errand->daemon->engine, errand->task, &errand->error);
}

static void errand_conclude(Errand *errand)
{
    if (errand->call) {
        server_hand_over(errand->call, &no_handlers, NULL);
        call_set_paused(errand->call, false);
    }
    if (errand->call && !errand->error) {
        errand->type->succeeded(errand->data, errand->call);
        return;
    }

    if (errand->type->discard)
        errand->type->discard(errand->data);
    if (!errand->call)
        return;
    if (errand->daemon->stopping &&
        g_error_matches(errand->error, TINE_ERROR, TINE_ERROR_CANCELLED))
        daemon_turn_away(errand->call);
    else
        server_finish(errand->call, errand->error);
}

static void errand_done(void *data)
{
    Errand *errand = data;
    errand_conclude(errand);
    g_queue_unlink(&errand->daemon->errands, &errand->in_errands);
    task_free(errand->task);
    g_clear_error(&errand->error);
    pthread_cond_destroy(&errand->sent);
    pthread_mutex_destroy(&errand->mutex);
    g_free(errand);
}

static void on_call_ended(Call *call, const GError *error, void *data)
{
    Errand *errand = data;
    errand->call = NULL;
    task_cancel(errand->task);
}

void errand_start(Daemon *daemon, Call *call, const ErrandType *type, ErrandProgressFunc progress,
                  void *data)
{
    Errand *unused;
    errand_start_sending(daemon, call, type, progress, data, &unused);
}

void errand_start_sending(Daemon *daemon, Call *call, const ErrandType *type,
                          ErrandProgressFunc progress, void *data, Errand **handle)
{
    static const CallHandlers handlers = {.drained = on_call_drained, .ended = on_call_ended};
    if (daemon->errands.length >= ERRAND_LIMIT) {
        server_hand_over(call, &no_handlers, NULL); /* the present ones may free `data` too */
        if (type->discard)
            type->discard(data);
        server_finish_with_status(call, STATUS_RESOURCE_EXHAUSTED,
                                  "the engine has too many calls waiting: try again later");
        return;
    }

    Errand *errand = g_new(Errand, 1);
    *errand = (Errand){
        .daemon = daemon,
        .in_errands.data = errand,
        .call = call,
        .type = type,
        .progress = progress,
        .data = data,
        .task = task_new(progress ? on_progress : NULL, errand),
    };
    pthread_mutex_init(&errand->mutex, NULL);
    pthread_cond_init(&errand->sent, NULL);
    *handle = errand;
    g_queue_push_tail_link(&daemon->errands, &errand->in_errands);
    call_set_paused(call, true);
    server_hand_over(call, &handlers, errand);
    daemon_delegate(daemon, errand_work, errand_done, errand);
}

void errands_cancel(Daemon *daemon)
{
    for (GList *link = daemon->errands.head; link; link = link->next)
        task_interrupt(((Errand *)link->data)->task, "the engine was stopped");
}
