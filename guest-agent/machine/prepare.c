/* The path to "ready". An emulator has to translate each instruction on it afresh in every fork, so
 * unless there is something to wait for, it starts no thread and lets no other program run. */
#include <fcntl.h>
#include <linux/random.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/machine/hooks.h"
#include "guest-agent/machine/identity.h"
#include "guest-agent/machine/requests.h"
#include "guest-agent/machine/systemd.h"
#include "guest-agent/process/entrypoint.h"

enum {
    ENTROPY_BYTES_MAX = 512,
};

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

/* New entropy alone would reach the generator only at its next reseeding, up to a minute later. */
static bool kernel_reseed(ProtobufCBinaryData entropy, Failure *failure)
{
    if (entropy.len > ENTROPY_BYTES_MAX)
        return failure_set(failure, AGENT__CODE__CODE_INVALID, "too much entropy");
    struct {
        int bits;
        int size;
        uint8_t bytes[ENTROPY_BYTES_MAX];
    } gift = {.bits = (int)entropy.len * 8, .size = (int)entropy.len};
    memcpy(gift.bytes, entropy.data, entropy.len);

    /* The device is opened once, so that a guest that removes it can still be forked. */
    static _Atomic int device = -1;
    if (device < 0)
        device = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (ioctl(device, RNDADDENTROPY, &gift) < 0 || ioctl(device, RNDRESEEDCRNG) < 0)
        return failure_from_errno(failure, "cannot reseed the VM's kernel");
    return true;
}

static bool kernel_renew(const Agent__Prepare *prepare, Failure *failure)
{
    return (!prepare->unix_ns || clock_set(prepare->unix_ns, failure)) &&
           (prepare->entropy.len == 0 || kernel_reseed(prepare->entropy, failure));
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

static bool is_boot(const Agent__Prepare *prepare)
{
    return strcmp(prepare->event, "boot") == 0;
}

static Agent__Prepared prepared_now(void)
{
    Agent__Prepared prepared = AGENT__PREPARED__INIT;
    prepared.unix_ns = clock_read_ns(CLOCK_REALTIME);
    return prepared;
}

static bool prepare_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__Prepare *prepare = request->prepare;
    if (!kernel_renew(prepare, failure) ||
        (has_identity(prepare) && !systemd_await_start(worker, failure)) ||
        !identity_renew(prepare, failure))
        return false;
    if (*prepare->event)
        hooks_run(prepare->event);
    if (is_boot(prepare))
        worker_wake_afterwards(worker, &entrypoint_job);
    const Agent__Prepared prepared = prepared_now();
    return worker_send(worker, &prepared.base, failure);
}

static void precedence_end(void *data)
{
    sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
}

/* A new time or name wakes systemd and others, who now wait until the answer has been written. */
void prepare_step(Stream *stream)
{
    const Agent__Prepare *prepare = stream->request->prepare;
    if (is_boot(prepare) || (*prepare->event && hooks_exist()) ||
        (has_identity(prepare) && systemd_is_starting())) {
        worker_start(stream, prepare_work);
        return;
    }

    sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){1});
    Failure failure;
    if (kernel_renew(prepare, &failure) && identity_renew(prepare, &failure)) {
        const Agent__Prepared prepared = prepared_now();
        stream_reply(stream, &prepared.base);
    } else {
        stream_finish(stream, &failure);
    }
    static Job afterwards = {.run = precedence_end};
    job_wake(&afterwards);
}
