#include "guest-agent/core/worker.h"

#include "guest-agent/core/clock.h"
#include "guest-agent/core/scope.h"

enum {
    STACK_BYTES = 512 * 1024,
};

struct Worker {
    Stream *stream;
    Work work;
    pthread_cond_t woken;
    bool has_event;
    int watched;
    Job *on_finish;
    bool done;
    bool succeeded;
    Failure failure;
};

int thread_start(pthread_t *thread, void *(*run)(void *), void *data)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int result = pthread_create(thread, &attributes, run, data);
    pthread_attr_destroy(&attributes);
    return result;
}

static void *worker_run(void *data)
{
    Worker *worker = data;
    worker->succeeded = worker->work(worker, worker->stream->request, &worker->failure);
    pthread_mutex_lock(&loop_mutex);
    worker->done = true;
    job_wake(&worker->stream->job);
    pthread_mutex_unlock(&loop_mutex);
    return NULL;
}

static void worker_step(Stream *stream)
{
    Worker *worker = stream->state;
    if (worker->done) {
        stream_finish(stream, worker->succeeded ? NULL : &worker->failure);
        return;
    }
    worker->has_event = true;
    pthread_cond_signal(&worker->woken);
}

static void worker_free(Stream *stream)
{
    Worker *worker = stream->state;
    job_close_watched(&worker->watched);
    if (worker->on_finish)
        job_wake(worker->on_finish);
    pthread_cond_destroy(&worker->woken);
    free(worker);
}

void worker_start(Stream *stream, Work work)
{
    Worker *worker = allocated(malloc(sizeof *worker));
    *worker = (Worker){.stream = stream, .work = work, .watched = -1};
    pthread_cond_init(&worker->woken, NULL);
    stream->state = worker;
    stream->free_state = worker_free;
    stream->step = worker_step;
    stream->outlives_host = true;

    pthread_t thread;
    errno = thread_start(&thread, worker_run, worker);
    if (errno) {
        failure_from_errno(&worker->failure, "the VM's agent cannot start a thread");
        stream_finish(stream, &worker->failure);
        return;
    }
    pthread_detach(thread);
}

/* Lets go of the lock, and says whether the host is still there. */
static bool worker_unlock(Worker *worker, Failure *failure)
{
    bool open = stream_is_open(worker->stream);
    pthread_mutex_unlock(&loop_mutex);
    return open || failure_set(failure, AGENT__CODE__CODE_UNAVAILABLE, "the host has gone");
}

bool worker_send(Worker *worker, const ProtobufCMessage *message, Failure *failure)
{
    pthread_mutex_lock(&loop_mutex);
    while (stream_is_open(worker->stream) && !stream_is_writable(worker->stream))
        pthread_cond_wait(&worker->woken, &loop_mutex);
    stream_send(worker->stream, message);
    return worker_unlock(worker, failure);
}

bool worker_receive(Worker *worker, const ProtobufCMessageDescriptor *type, const void **message,
                    Failure *failure)
{
    *message = NULL;
    Received received;
    pthread_mutex_lock(&loop_mutex);
    while ((received = stream_receive(worker->stream, type, message, failure)) ==
               RECEIVED_NOTHING &&
           stream_is_open(worker->stream))
        pthread_cond_wait(&worker->woken, &loop_mutex);
    return worker_unlock(worker, failure) && received != RECEIVED_FAILURE;
}

void worker_watch(Worker *worker, int fd)
{
    pthread_mutex_lock(&loop_mutex);
    worker->watched = fd;
    job_watch(&worker->stream->job, fd);
    pthread_mutex_unlock(&loop_mutex);
}

void worker_wake_on_finish(Worker *worker, Job *job)
{
    worker->on_finish = job;
}

bool worker_pause(Worker *worker, int timeout_ms, Failure *failure)
{
    pthread_mutex_lock(&loop_mutex);
    if (timeout_ms >= 0)
        job_wake_at(&worker->stream->job, clock_uptime_ms() + timeout_ms);
    while (!worker->has_event && stream_is_open(worker->stream))
        pthread_cond_wait(&worker->woken, &loop_mutex);
    worker->has_event = false;
    return worker_unlock(worker, failure);
}
