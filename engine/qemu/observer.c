/* How a machine ends. libvirt's lifecycle event says that it has, but only QMP's SHUTDOWN tells a
 * reboot from a power-off. libvirt delivers both in order, on its own thread, which may still be
 * doing so when the machine is freed; so an Observer is counted. */
#include "engine/qemu/machine-process.h"

#include <libvirt/libvirt-qemu.h>

#include "cow-store/base/scope.h"
#include "engine/host/deadline.h"
#include "engine/host/process.h"

enum {
    /* From the exit of the process to libvirt's word of it. */
    MAX_EVENT_DELAY_MS = 5000
};

struct Observer {
    virConnectPtr connection;
    int lifecycle_callback, monitor_callback;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    MachineEnd cause; /* the first that QEMU gave */
    bool ended;
    MachineEventFunc notify;
    void *data;
};

static const char *describe_stall(const char *details)
{
    if (details && strstr(details, "\"nospace\":true"))
        return "the host has no space left for the VM's disk";
    return "a request to the VM's disk failed, and engine.log says why";
}

static void on_monitor_event(virConnectPtr connection, virDomainPtr domain, const char *event,
                             long long seconds, unsigned micros, const char *details, void *data)
{
    Observer *observer = data;
    LOCK_SCOPE(&observer->lock);
    if (observer->cause != MACHINE_DIED)
        return;
    if (g_str_equal(event, "GUEST_PANICKED"))
        observer->cause = MACHINE_PANICKED;
    else if (details && strstr(details, "\"guest-reset\""))
        observer->cause = MACHINE_REBOOTED;
    else if (details && strstr(details, "\"guest-shutdown\""))
        observer->cause = MACHINE_POWERED_OFF;
    else if (g_str_equal(event, "BLOCK_IO_ERROR") && observer->notify)
        observer->notify(MACHINE_RUNNING, describe_stall(details), observer->data);
}

static int on_lifecycle_event(virConnectPtr connection, virDomainPtr domain, int event, int detail,
                              void *data)
{
    Observer *observer = data;
    LOCK_SCOPE(&observer->lock);
    /* libvirt's own word of a panic, should the monitor's not reach us. */
    if (event == VIR_DOMAIN_EVENT_CRASHED && detail == VIR_DOMAIN_EVENT_CRASHED_PANICKED &&
        observer->cause == MACHINE_DIED)
        observer->cause = MACHINE_PANICKED;
    if (event == VIR_DOMAIN_EVENT_STOPPED && !observer->ended) {
        observer->ended = true;
        pthread_cond_broadcast(&observer->changed);
        if (observer->notify)
            observer->notify(observer->cause, NULL, observer->data);
    }
    return 0;
}

Observer *observer_new(virDomainPtr domain, GError **error)
{
    Observer *observer = g_atomic_rc_box_new(Observer);
    *observer = (Observer){
        .connection = domain ? virDomainGetConnect(domain) : NULL,
        .lifecycle_callback = -1,
        .monitor_callback = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .cause = MACHINE_DIED,
    };
    if (!domain)
        return observer;
    observer->monitor_callback = virConnectDomainQemuMonitorEventRegister(
        observer->connection, domain, "^(SHUTDOWN|GUEST_PANICKED|BLOCK_IO_ERROR)$",
        on_monitor_event, g_atomic_rc_box_acquire(observer), g_atomic_rc_box_release,
        VIR_CONNECT_DOMAIN_QEMU_MONITOR_EVENT_REGISTER_REGEX);
    observer->lifecycle_callback = virConnectDomainEventRegisterAny(
        observer->connection, domain, VIR_DOMAIN_EVENT_ID_LIFECYCLE,
        VIR_DOMAIN_EVENT_CALLBACK(on_lifecycle_event), g_atomic_rc_box_acquire(observer),
        g_atomic_rc_box_release);
    if (observer->monitor_callback >= 0 && observer->lifecycle_callback >= 0)
        return observer;
    fail_libvirt(error, "cannot follow QEMU's events");
    observer_free(observer);
    return NULL;
}

static void observer_set(Observer *observer, MachineEventFunc notify, void *data)
{
    LOCK_SCOPE(&observer->lock);
    observer->notify = notify;
    observer->data = data;
    if (notify && observer->ended)
        notify(observer->cause, NULL, data);
}

void observer_free(Observer *observer)
{
    observer_set(observer, NULL, NULL);
    if (observer->monitor_callback >= 0)
        virConnectDomainQemuMonitorEventDeregister(observer->connection,
                                                   observer->monitor_callback);
    if (observer->lifecycle_callback >= 0)
        virConnectDomainEventDeregisterAny(observer->connection, observer->lifecycle_callback);
    g_atomic_rc_box_release(observer);
}

void machine_watch(Machine *machine, MachineEventFunc notify, void *data)
{
    observer_set(machine->observer, notify, data);
}

static MachineEnd await_event(Machine *machine, unsigned timeout_ms)
{
    if (!machine->domain)
        return process_await_exit(machine->pidfd, (int)timeout_ms) ? MACHINE_DIED : MACHINE_RUNNING;
    Observer *observer = machine->observer;
    bool gone = !process_is_alive(machine->pidfd);
    struct timespec deadline = deadline_after(gone ? MAX_EVENT_DELAY_MS : timeout_ms);
    LOCK_SCOPE(&observer->lock);
    /* A cause means that the guest is over, though libvirt has yet to end the process. */
    while (!observer->ended && observer->cause == MACHINE_DIED)
        if (!deadline_wait(&deadline, &observer->changed, &observer->lock))
            return gone ? MACHINE_DIED : MACHINE_RUNNING;
    return observer->cause;
}

MachineEnd machine_await_end(Machine *machine, unsigned timeout_ms)
{
    /* libvirt's word of a power-off can be lost or late, and the log has it too. */
    MachineEnd end = await_event(machine, timeout_ms);
    return end == MACHINE_DIED && machine_read_end(machine) == MACHINE_POWERED_OFF
               ? MACHINE_POWERED_OFF
               : end;
}

const char *machine_describe_end(MachineEnd end)
{
    switch (end) {
    case MACHINE_POWERED_OFF:
        return "the guest powered off";
    case MACHINE_REBOOTED:
        return "the guest rebooted";
    case MACHINE_PANICKED:
        return "the guest's kernel panicked";
    default:
        return "QEMU died";
    }
}
