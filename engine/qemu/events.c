/* libvirt's lifecycle event says that a domain has stopped, but only QMP's SHUTDOWN event tells a
 * reboot from a power-off, so this subscribes to both. libvirt delivers them in order on its event
 * thread, which may still be inside a callback when the machine is freed. Each callback therefore
 * holds a reference.
 *
 * When KVM fails, QEMU sends STOP, as it does for any pause, and nothing else. So a pause that
 * lasts is followed by a query of QEMU's status. */
#include "engine/qemu/events.h"

#include <libvirt/libvirt-qemu.h>

#include "cow-store/base/scope.h"
#include "cow-store/base/task.h"

enum {
    LONG_PAUSE_MS = 500,
    TIMER_OFF = -1,
};

struct MachineEvents {
    virDomainPtr domain; /* NULL if none was given */
    virConnectPtr connection;
    int lifecycle_callback, monitor_callback;
    int pause_timer;

    pthread_mutex_t lock;
    Condition changed;
    MachineEnd cause; /* the first that QEMU reported; MACHINE_DIED until then */
    bool ended;
    MachineEventFunc notify;
    void *data;
};

static void events_clear(void *data)
{
    MachineEvents *events = data;
    g_clear_pointer(&events->domain, virDomainFree);
}

static void events_unref(void *events)
{
    g_atomic_rc_box_release_full(events, events_clear);
}

/* With the lock. */
static void report_end(MachineEvents *events)
{
    if (events->ended)
        return;
    events->ended = true;
    condition_broadcast(&events->changed);
    if (events->notify)
        events->notify(events->cause, NULL, events->data);
}

bool machine_events_check_status(MachineEvents *events, const json_t *status)
{
    if (g_strcmp0(json_string_value(json_object_get(status, "status")), "internal-error") != 0)
        return true;
    LOCK_SCOPE(&events->lock);
    events->cause = MACHINE_KVM_FAILED;
    report_end(events);
    return false;
}

static void *query_status(void *data)
{
    MachineEvents *events = data;
    g_autofree char *reply = NULL;
    if (!virDomainQemuMonitorCommand(events->domain, "{\"execute\":\"query-status\"}", &reply, 0)) {
        json_auto_t *answer = json_loads(reply, 0, NULL);
        machine_events_check_status(events, json_object_get(answer, "return"));
    }
    events_unref(events);
    return NULL;
}

/* The query may block, which libvirt's thread must not. */
static void on_long_pause(int timer, void *events)
{
    virEventUpdateTimeout(timer, TIMER_OFF);
    g_thread_unref(g_thread_new("pause-status", query_status, g_atomic_rc_box_acquire(events)));
}

static const char *describe_stall(const char *details)
{
    if (details && strstr(details, "\"nospace\":true"))
        return "the host has no space left for the VM's disk";
    return "a request to the VM's disk failed, and engine.log says why";
}

static void on_monitor_event(virConnectPtr connection, virDomainPtr domain, const char *event,
                             long long seconds, unsigned micros, const char *details, void *data)
{
    MachineEvents *events = data;
    LOCK_SCOPE(&events->lock);
    if (events->cause != MACHINE_DIED)
        return;
    if (g_str_equal(event, "GUEST_PANICKED"))
        events->cause = MACHINE_PANICKED;
    else if (g_str_equal(event, "STOP") || g_str_equal(event, "RESUME"))
        virEventUpdateTimeout(events->pause_timer,
                              g_str_equal(event, "STOP") ? LONG_PAUSE_MS : TIMER_OFF);
    else if (details && strstr(details, "\"guest-reset\""))
        events->cause = MACHINE_REBOOTED;
    else if (details && strstr(details, "\"guest-shutdown\""))
        events->cause = MACHINE_POWERED_OFF;
    else if (g_str_equal(event, "BLOCK_IO_ERROR") && events->notify)
        events->notify(MACHINE_RUNNING, describe_stall(details), events->data);
}

static int on_lifecycle_event(virConnectPtr connection, virDomainPtr domain, int event, int detail,
                              void *data)
{
    MachineEvents *events = data;
    LOCK_SCOPE(&events->lock);
    if (event == VIR_DOMAIN_EVENT_CRASHED && detail == VIR_DOMAIN_EVENT_CRASHED_PANICKED &&
        events->cause == MACHINE_DIED)
        events->cause = MACHINE_PANICKED;
    if (event == VIR_DOMAIN_EVENT_STOPPED)
        report_end(events);
    return 0;
}

MachineEvents *machine_events_new(virDomainPtr domain, GError **error)
{
    MachineEvents *events = g_atomic_rc_box_new(MachineEvents);
    *events = (MachineEvents){
        .connection = domain ? virDomainGetConnect(domain) : NULL,
        .lifecycle_callback = -1,
        .monitor_callback = -1,
        .pause_timer = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .cause = MACHINE_DIED,
    };
    if (!domain)
        return events;
    virDomainRef(domain);
    events->domain = domain;
    events->pause_timer =
        virEventAddTimeout(TIMER_OFF, on_long_pause, g_atomic_rc_box_acquire(events), events_unref);
    events->monitor_callback = virConnectDomainQemuMonitorEventRegister(
        events->connection, domain, "^(SHUTDOWN|GUEST_PANICKED|BLOCK_IO_ERROR|STOP|RESUME)$",
        on_monitor_event, g_atomic_rc_box_acquire(events), events_unref,
        VIR_CONNECT_DOMAIN_QEMU_MONITOR_EVENT_REGISTER_REGEX);
    events->lifecycle_callback =
        virConnectDomainEventRegisterAny(events->connection, domain, VIR_DOMAIN_EVENT_ID_LIFECYCLE,
                                         VIR_DOMAIN_EVENT_CALLBACK(on_lifecycle_event),
                                         g_atomic_rc_box_acquire(events), events_unref);
    if (events->monitor_callback >= 0 && events->lifecycle_callback >= 0)
        return events;
    fail_libvirt(error, "cannot follow QEMU's events");
    machine_events_free(events);
    return NULL;
}

void machine_events_watch(MachineEvents *events, MachineEventFunc notify, void *data)
{
    LOCK_SCOPE(&events->lock);
    events->notify = notify;
    events->data = data;
    if (notify && events->ended)
        notify(events->cause, NULL, data);
}

void machine_events_free(MachineEvents *events)
{
    machine_events_watch(events, NULL, NULL);
    if (events->monitor_callback >= 0)
        virConnectDomainQemuMonitorEventDeregister(events->connection, events->monitor_callback);
    if (events->lifecycle_callback >= 0)
        virConnectDomainEventDeregisterAny(events->connection, events->lifecycle_callback);
    if (events->pause_timer >= 0)
        virEventRemoveTimeout(events->pause_timer);
    events_unref(events);
}

MachineEnd machine_events_await_end(MachineEvents *events, unsigned timeout_ms)
{
    int64_t deadline_us = g_get_monotonic_time() + (int64_t)timeout_ms * 1000;
    LOCK_SCOPE(&events->lock);
    /* Once there is a cause the guest has ended, even if libvirt has yet to stop the process. */
    while (!events->ended && events->cause == MACHINE_DIED) {
        if (g_get_monotonic_time() >= deadline_us)
            return MACHINE_RUNNING;
        condition_wait(&events->changed, &events->lock, NULL, deadline_us);
    }
    return events->cause;
}

MachineEnd machine_end_from_log(const char *log, bool has_shut_down)
{
    /* libvirt logs "crashed" both before it stops a guest that has panicked and after a QEMU has
     * died. Only in the first case does QEMU live to report libvirt's signal. */
    const char *crashed = strstr(log, "shutting down, reason=crashed");
    if (crashed && strstr(crashed, "terminating on signal"))
        return MACHINE_PANICKED;

    /* libvirt logs a reboot as it does a power-off, but QEMU traces a shutdown request only for a
     * power-off. A QEMU that traces at all has also traced the allocation of its ROMs. For one that
     * does not, a power-off is the safer guess. */
    if (strstr(log, "qemu_system_shutdown_request reason="))
        return MACHINE_POWERED_OFF;
    if (!has_shut_down && !strstr(log, "reason=shutdown"))
        return MACHINE_DIED;
    return strstr(log, "qemu_anon_ram_alloc size") ? MACHINE_REBOOTED : MACHINE_POWERED_OFF;
}
