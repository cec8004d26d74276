#include "grpc-api/server/job.h"

#include "cow-store/base/scope.h"

enum {
    /* Cancelled jobs count until a thread gets to them, so the limits on calls are not enough. */
    JOB_LIMIT = 4096
};

typedef struct {
    char *step;
    uint64_t done;
    uint64_t total;
} Report;

typedef struct {
    Daemon *daemon;
    GList in_jobs;
    Call *call; /* NULL once it has ended */
    const JobType *type;
    JobProgressFunc progress;
    void *data;
    Task *task;
    GError *error;

    pthread_mutex_t mutex;
    Report report; /* under the mutex; it has a step while a delivery is on its way */
} Job;

static Report report_exchange(Job *job, Report report)
{
    LOCK_SCOPE(&job->mutex);
    Report previous = job->report;
    job->report = report;
    return previous;
}

static void report_deliver(void *data)
{
    Job *job = data;
    Report report = report_exchange(job, (Report){0});
    if (job->call && !call_is_congested(job->call))
        job->progress(job->call, report.step, report.done, report.total);
    g_free(report.step);
}

static void on_progress(const char *step, uint64_t done, uint64_t total, void *data)
{
    Job *job = data;
    Report overtaken = report_exchange(job, (Report){g_utf8_make_valid(step, -1), done, total});
    if (!overtaken.step)
        loop_post(job->daemon->context, report_deliver, job);
    g_free(overtaken.step);
}

static void job_work(void *data)
{
    Job *job = data;
    if (task_check(job->task, &job->error))
        job->type->work(job->data, job->daemon->engine, job->task, &job->error);
}

static void job_conclude(Job *job)
{
    static const CallHandlers no_handlers;
    if (job->call) {
        server_hand_over(job->call, &no_handlers, NULL);
        call_set_paused(job->call, false);
    }
    if (job->call && !job->error) {
        job->type->succeeded(job->data, job->call);
        return;
    }

    if (job->type->discard)
        job->type->discard(job->data);
    if (!job->call)
        return;
    if (job->daemon->stopping && g_error_matches(job->error, TINE_ERROR, TINE_ERROR_CANCELLED))
        daemon_turn_away(job->call);
    else
        server_finish(job->call, job->error);
}

static void job_done(void *data)
{
    Job *job = data;
    job_conclude(job);
    g_queue_unlink(&job->daemon->jobs, &job->in_jobs);
    task_free(job->task);
    g_clear_error(&job->error);
    pthread_mutex_destroy(&job->mutex);
    g_free(job);
}

static void on_call_ended(Call *call, const GError *error, void *data)
{
    Job *job = data;
    job->call = NULL;
    task_cancel(job->task);
}

void job_start(Daemon *daemon, Pool *pool, Call *call, const JobType *type,
               JobProgressFunc progress, void *data)
{
    static const CallHandlers handlers = {.ended = on_call_ended};
    if (daemon->jobs.length >= JOB_LIMIT) {
        if (type->discard)
            type->discard(data);
        server_finish_with_status(call, STATUS_RESOURCE_EXHAUSTED,
                                  "the engine has too many calls waiting: try again later");
        return;
    }

    Job *job = g_new(Job, 1);
    *job = (Job){
        .daemon = daemon,
        .in_jobs.data = job,
        .call = call,
        .type = type,
        .progress = progress,
        .data = data,
        .task = task_new(progress ? on_progress : NULL, job),
    };
    pthread_mutex_init(&job->mutex, NULL);
    g_queue_push_tail_link(&daemon->jobs, &job->in_jobs);
    call_set_paused(call, true);
    server_hand_over(call, &handlers, job);
    pool_run(pool, job_work, job_done, job);
}

void jobs_cancel(Daemon *daemon)
{
    for (GList *link = daemon->jobs.head; link; link = link->next)
        task_cancel(((Job *)link->data)->task);
}
