/* The path to "ready". An emulator has to translate each instruction on it afresh in every fork, so
 * unless there is something to wait for, it starts no thread and lets no other program run. */
#include <sched.h>
#include <string.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/machine/clock-source.h"
#include "guest-agent/machine/hooks.h"
#include "guest-agent/machine/identity.h"
#include "guest-agent/machine/init.h"
#include "guest-agent/machine/random.h"
#include "guest-agent/machine/requests.h"
#include "guest-agent/process/entrypoint.h"

void ping_step(Stream *stream)
{
    Agent__Pong pong = AGENT__PONG__INIT;
    pong.version = TINE_VERSION;
    stream_reply(stream, &pong.base);
}

static bool clock_set(int64_t unix_ns, Failure *failure)
{
    const struct timespec time = timespec_from_ns(unix_ns);
    return clock_settime(CLOCK_REALTIME, &time) == 0 ||
           failure_from_errno(failure, "cannot set the VM's clock");
}

/* The clock comes last, since a new time fires timers, and their programs may draw numbers. */
static bool kernel_renew(const Agent__Prepare *prepare, Failure *failure)
{
    if (prepare->entropy.len > 0 && !random_renew(prepare->entropy, failure))
        return false;
    if (prepare->tsc_khz)
        clock_source_check(prepare->tsc_khz);
    return !prepare->unix_ns || clock_set(prepare->unix_ns, failure);
}

static bool has_identity(const Agent__Prepare *prepare)
{
    return *prepare->hostname || *prepare->machine_id;
}

static bool identity_renew(const Agent__Prepare *prepare, Failure *failure)
{
    return (!*prepare->hostname || identity_set_hostname(prepare->hostname, failure)) &&
           (!*prepare->machine_id || identity_set_machine_id(prepare->machine_id, failure));
}

/* While the init is held, the event is for a later request. */
static bool has_event(const Agent__Prepare *prepare)
{
    return *prepare->event && !init_is_held();
}

/* A boot ends with its hooks and the image's program, at the first event after it. */
static bool ends_boot(const Agent__Prepare *prepare)
{
    return has_event(prepare) && entrypoint_is_due();
}

static Agent__Prepared prepared_now(const Agent__Prepare *prepare)
{
    Agent__Prepared prepared = AGENT__PREPARED__INIT;
    prepared.unix_ns = clock_read_ns(CLOCK_REALTIME);
    prepared.holds_init = init_is_held();
    prepared.starts_program = ends_boot(prepare) && entrypoint_exists();
    return prepared;
}

static bool prepare_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__Prepare *prepare = request->prepare;
    if ((has_identity(prepare) && !systemd_await_start(worker, failure)) ||
        !identity_renew(prepare, failure))
        return false;
    if (has_event(prepare))
        hooks_run(prepare->event, ends_boot(prepare));
    if (ends_boot(prepare))
        worker_wake_afterwards(worker, &entrypoint_job);
    const Agent__Prepared prepared = prepared_now(prepare);
    return worker_send(worker, &prepared.base, failure);
}

static bool must_wait(const Agent__Prepare *prepare)
{
    return (has_event(prepare) && hooks_exist()) ||
           (has_identity(prepare) && systemd_is_starting());
}

static void prepare_at_once(Stream *stream)
{
    const Agent__Prepare *prepare = stream->request->prepare;
    Failure failure;
    if (!identity_renew(prepare, &failure)) {
        stream_finish(stream, &failure);
        return;
    }
    if (ends_boot(prepare))
        job_wake(&entrypoint_job);
    const Agent__Prepared prepared = prepared_now(prepare);
    stream_reply(stream, &prepared.base);
}

static void precedence_end(void *data)
{
    sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
}

/* Other programs now wait until the answer has been written. Until then they would draw their
 * parent's random numbers, and a new time or name would wake systemd and others. */
void prepare_step(Stream *stream)
{
    const Agent__Prepare *prepare = stream->request->prepare;
    sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){1});
    Failure failure;
    if (!kernel_renew(prepare, &failure))
        stream_finish(stream, &failure);
    else if (must_wait(prepare))
        worker_start(stream, prepare_work);
    else
        prepare_at_once(stream);
    static Job afterwards = {.run = precedence_end};
    job_wake(&afterwards);
}
