/* How a machine ends. libvirt's lifecycle event says that it has, but only QMP's SHUTDOWN tells a
 * reboot from a power-off. libvirt delivers both in order, on its own thread, which may still be
 * doing so when the machine is freed; so a Watch is counted. */
#include "engine/qemu/machine-private.h"

#include <libvirt/libvirt-qemu.h>

#include "cow-store/base/scope.h"
#include "engine/host/deadline.h"
#include "engine/host/process.h"

enum {
    /* From the exit of the process to libvirt's word of it. */
    MAX_EVENT_DELAY_MS = 5000
};

struct Watch {
    virConnectPtr connection;
    int lifecycle_callback, monitor_callback;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    MachineEnd cause; /* the first that QEMU gave */
    bool ended;
    MachineEventFunc notify;
    void *data;
};

static void on_monitor_event(virConnectPtr connection, virDomainPtr domain, const char *event,
                             long long seconds, unsigned micros, const char *details, void *data)
{
    Watch *watch = data;
    LOCK_SCOPE(&watch->lock);
    if (watch->cause != MACHINE_DIED)
        return;
    if (g_str_equal(event, "GUEST_PANICKED"))
        watch->cause = MACHINE_PANICKED;
    else if (details && strstr(details, "\"guest-reset\""))
        watch->cause = MACHINE_REBOOTED;
    else if (details && strstr(details, "\"guest-shutdown\""))
        watch->cause = MACHINE_POWERED_OFF;
    else if (g_str_equal(event, "BLOCK_IO_ERROR") && watch->notify)
        watch->notify(MACHINE_RUNNING, watch->data);
}

static int on_lifecycle_event(virConnectPtr connection, virDomainPtr domain, int event, int detail,
                              void *data)
{
    Watch *watch = data;
    LOCK_SCOPE(&watch->lock);
    if (event == VIR_DOMAIN_EVENT_STOPPED && !watch->ended) {
        watch->ended = true;
        pthread_cond_broadcast(&watch->changed);
        if (watch->notify)
            watch->notify(watch->cause, watch->data);
    }
    return 0;
}

Watch *watch_new(virDomainPtr domain, GError **error)
{
    Watch *watch = g_atomic_rc_box_new(Watch);
    *watch = (Watch){
        .connection = virDomainGetConnect(domain),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .cause = MACHINE_DIED,
    };
    watch->monitor_callback = virConnectDomainQemuMonitorEventRegister(
        watch->connection, domain, "^(SHUTDOWN|GUEST_PANICKED|BLOCK_IO_ERROR)$", on_monitor_event,
        g_atomic_rc_box_acquire(watch), g_atomic_rc_box_release,
        VIR_CONNECT_DOMAIN_QEMU_MONITOR_EVENT_REGISTER_REGEX);
    watch->lifecycle_callback =
        virConnectDomainEventRegisterAny(watch->connection, domain, VIR_DOMAIN_EVENT_ID_LIFECYCLE,
                                         VIR_DOMAIN_EVENT_CALLBACK(on_lifecycle_event),
                                         g_atomic_rc_box_acquire(watch), g_atomic_rc_box_release);
    if (watch->monitor_callback >= 0 && watch->lifecycle_callback >= 0)
        return watch;
    fail_libvirt(error, "cannot follow QEMU's events");
    watch_free(watch);
    return NULL;
}

static void watch_set(Watch *watch, MachineEventFunc notify, void *data)
{
    LOCK_SCOPE(&watch->lock);
    watch->notify = notify;
    watch->data = data;
    if (notify && watch->ended)
        notify(watch->cause, data);
}

void watch_free(Watch *watch)
{
    watch_set(watch, NULL, NULL);
    if (watch->monitor_callback >= 0)
        virConnectDomainQemuMonitorEventDeregister(watch->connection, watch->monitor_callback);
    if (watch->lifecycle_callback >= 0)
        virConnectDomainEventDeregisterAny(watch->connection, watch->lifecycle_callback);
    g_atomic_rc_box_release(watch);
}

void machine_watch(Machine *machine, MachineEventFunc notify, void *data)
{
    watch_set(machine->watch, notify, data);
}

MachineEnd machine_await_end(Machine *machine, unsigned timeout_ms)
{
    Watch *watch = machine->watch;
    bool gone = !process_is_alive(machine->pidfd);
    struct timespec deadline = deadline_after(gone ? MAX_EVENT_DELAY_MS : timeout_ms);
    LOCK_SCOPE(&watch->lock);
    /* A cause means that the guest is over, though libvirt has yet to end the process. */
    while (!watch->ended && watch->cause == MACHINE_DIED)
        if (!deadline_wait(&deadline, &watch->changed, &watch->lock))
            return gone ? MACHINE_DIED : MACHINE_RUNNING;
    return watch->cause;
}
