/* Prepare, the request that makes a started guest ready. An emulator translates each instruction of
 * it afresh in every fork, so unless there is something to wait for, it starts no thread and lets
 * no other program run. */
#include "guest-agent/machine/prepare.h"

#include <err.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/machine/hooks.h"
#include "guest-agent/machine/identity.h"
#include "guest-agent/machine/init.h"
#include "guest-agent/machine/random.h"
#include "guest-agent/machine/trust.h"
#include "guest-agent/process/environment.h"
#include "guest-agent/process/table.h"

#define CURRENT_SOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"

enum {
    /* One part in this many, which is wider than the error of either side's measurement. */
    TOLERANCE_DIVISOR = 500,
};

void ping_step(Stream *stream)
{
    Agent__Pong pong = AGENT__PONG__INIT;
    pong.version = TINE_VERSION;
    stream_reply(stream, &pong.base);
}

static int64_t kernel_read_tsc_khz(void)
{
    char text[512];
    const char *line =
        text_file_read("/proc/cpuinfo", text, sizeof text) ? strstr(text, "cpu MHz") : NULL;
    const char *colon = line ? strchr(line, ':') : NULL;
    return colon ? strtol(colon + 1, NULL, 10) * 1000 : 0;
}

/* Under TCG, the guest's TSC runs at the host's rate, and the kernel keeps time by the rate that it
 * learnt as it booted. If that is not `tsc_khz`, as on another host, this has the kernel use the
 * ACPI timer instead. */
static void clock_source_check(uint32_t tsc_khz)
{
    static int64_t kernel_khz;
    if (kernel_khz == 0)
        kernel_khz = kernel_read_tsc_khz();
    if (llabs(kernel_khz - tsc_khz) > tsc_khz / TOLERANCE_DIVISOR &&
        !text_file_set(CURRENT_SOURCE, "acpi_pm"))
        warn("cannot change the clock source");
}

static bool clock_set(int64_t unix_ns, Failure *failure)
{
    const struct timespec time = timespec_from_ns(unix_ns);
    return clock_settime(CLOCK_REALTIME, &time) == 0 ||
           failure_from_errno(failure, "cannot set the VM's clock");
}

/* The clock comes last, since a new time fires timers, whose programs may use random numbers. */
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
        worker_wake_on_finish(worker, &entrypoint_job);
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

static void realtime_end(void *data)
{
    sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
}

/* Real-time priority keeps other programs from running until the answer has been written. Until
 * then they would get the same random numbers as the parent VM, and a new time or name would wake
 * systemd and others. */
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
    static Job after_reply = {.run = realtime_end};
    job_wake(&after_reply);
}

/* This starts no program unless the authority is new to the guest. */
bool configure_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__Configure *configure = request->configure;
    scoped_memory char *text = NULL;
    size_t size;
    FILE *presets = allocated(open_memstream(&text, &size));
    if (*configure->authority)
        trust_add(configure->authority, configure->authority_hash, presets);
    for (size_t i = 0; i < configure->n_environment; i++)
        fprintf(presets, "%s=%s%c", configure->environment[i]->key,
                configure->environment[i]->value, '\0');
    fclose(presets);
    return presets_save(text, size, failure) && worker_send(worker, &empty_message.base, failure);
}
