/* A VM's QEMU process: starting it, taking it over, and ending it. */
#include "engine/vm/vm.h"

#include <fcntl.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "engine/qemu/domain-xml.h"
#include "engine/qemu/signals.h"
#include "engine/qemu/spare.h"
#include "engine/vm/pool.h"
#include "guest-agent/wire/session.h"

#define NETWORK_STATE_FILE "network.state"

enum {
    /* A request that is tried again has had time to fail by then. */
    RETRY_VERDICT_US = 500 * 1000,
    /* Retries closer together than this are logged as one. */
    EPISODE_GAP_US = 10 * G_USEC_PER_SEC,
};

static void expose(Vm *vm, const Machine *machine)
{
    LOCK_SCOPE(&vm->lock);
    vm->exposed = machine;
    vm->stall_reason = NULL;
}

bool vm_check_not_frozen(Vm *vm, GError **error)
{
    LOCK_SCOPE(&vm->lock);
    return !vm->exposed || machine_check_not_frozen(vm->exposed, error);
}

void vm_cut_power(Vm *vm)
{
    LOCK_SCOPE(&vm->lock);
    if (vm->exposed)
        machine_cut_power(vm->exposed);
}

const char *vm_pause_reason(Vm *vm)
{
    LOCK_SCOPE(&vm->lock);
    bool in_doubt = g_get_monotonic_time() - vm->retried_us < RETRY_VERDICT_US;
    return vm->disk_stalled || in_doubt ? vm->stall_reason : NULL;
}

/* Returns whether this is news. */
static bool note_stall(Vm *vm, const char *reason)
{
    LOCK_SCOPE(&vm->lock);
    vm->stall_reason = reason;
    return !atomic_exchange(&vm->disk_stalled, true);
}

bool vm_retry_disk(Vm *vm, GError **error)
{
    int64_t now_us = g_get_monotonic_time();
    if (now_us - vm->retried_us > EPISODE_GAP_US)
        g_warning("VM %s is paused, and will try again: %s", vm->id, vm_pause_reason(vm));
    pthread_mutex_lock(&vm->lock);
    vm->retried_us = now_us;
    vm->disk_stalled = false;
    pthread_mutex_unlock(&vm->lock);
    if (vm->stopping)
        store_share_reserve(vm->platform->store);
    return machine_resume(vm->run->machine, error);
}

void vm_abandon_run(Vm *vm)
{
    expose(vm, NULL);
    g_clear_pointer(&vm->run, run_free);
}

char *vm_describe_end(Vm *vm, MachineEnd end)
{
    g_autofree char *complaint = end == MACHINE_DIED ? machine_last_error(vm->run->machine) : NULL;
    return g_strjoin(": ", machine_describe_end(end), complaint, NULL);
}

static void on_machine_event(MachineEnd end, const char *stall, void *data)
{
    Vm *vm = data;
    if (end != MACHINE_RUNNING) {
        vm->ready = false;
        link_detach(vm->link, machine_describe_end(end));
    } else if (!note_stall(vm, stall)) {
        return;
    } else if (vm->starting) {
        link_detach(vm->link, stall);
    }
    if (vm->notify)
        vm->notify(vm, vm->notify_data);
}

static bool connect_network(Vm *vm, GBytes *saved, GError **error)
{
    int fd = machine_connect(vm->run->machine, DOMAIN_NETWORK_SOCKET, error);
    g_autofree char *state_path = machine_path(vm->run->machine, NETWORK_STATE_FILE);
    return fd >= 0 && network_attach(vm->network, fd, saved, state_path, error);
}

/* The agent's socket is connected before any device state loads: a port that was backed up when it
 * was captured would stall otherwise. */
static bool connect_machine(Vm *vm, LinkSession session, GError **error)
{
    Run *run = vm->run;
    auto_fd int console = machine_connect(run->machine, DOMAIN_CONSOLE_SOCKET, error);
    if (console < 0)
        return false;
    auto_fd int agent = machine_connect(run->machine, DOMAIN_AGENT_SOCKET, error);
    if (agent < 0)
        return false;
    run->agent_fd = fcntl(agent, F_DUPFD_CLOEXEC, 0);
    if (run->agent_fd < 0)
        return fail_errno(error, "cannot keep the agent's socket");

    console_attach(vm->console, g_steal_fd(&console));
    link_attach(vm->link, g_steal_fd(&agent), session);
    expose(vm, run->machine);
    machine_watch(run->machine, on_machine_event, vm);
    return true;
}

static bool boot_guest(Run *run, const Launch *launch, GError **error)
{
    /* QEMU has already written to the RAM of a guest that is to boot. */
    return ram_move(run->ram, launch->memory, NULL, -1, error) &&
           machine_resume(run->machine, error);
}

static bool restore_guest(Run *run, const Launch *launch, GError **error)
{
    return ram_load(run->ram, launch->memory, error) &&
           machine_load(run->machine, launch->devices, error);
}

bool vm_launch(Vm *vm, const Launch *launch, GError **error)
{
    Platform *platform = vm->platform;
    vm->run = launch->kernel
                  ? run_launch(platform, &launch->profile, launch->kernel, launch->initramfs, error)
                  : run_pool_take(platform->pool, &launch->profile, error);
    if (!vm->run)
        return false;

    /* What QEMU received before the load would be written into RAM that the load then disowns. */
    link_hold(vm->link);
    bool started =
        export_bind(platform->exports_directory, vm->run->export_name, vm->disk, error) &&
        connect_machine(vm, launch->kernel ? LINK_NEW_SESSION : LINK_CONTINUE, error) &&
        connect_network(vm, launch->network, error) && fault_check("vm.load", error) &&
        (launch->kernel ? boot_guest : restore_guest)(vm->run, launch, error);
    link_release(vm->link);
    if (!started)
        vm_halt(vm, "the VM did not start");
    return started;
}

bool vm_adopt(Vm *vm, const Record__Vm *record, MachineEnd *end, GError **error)
{
    vm->run = run_adopt(vm->platform, record, end, error);
    if (!vm->run)
        return *end != MACHINE_RUNNING;
    Machine *machine = vm->run->machine;
    vm->has_old_agent = record->run->agent_revision < AGENT_REVISION;
    fault_point("vm.adopt");
    /* The engine may have died during a capture. If the machine has ended since, a job sees to it.
     */
    g_autoptr(GError) cause = NULL;
    if ((connect_machine(vm, LINK_NEW_SESSION, &cause) && connect_network(vm, NULL, &cause) &&
         machine_resume(machine, &cause)) ||
        machine_await_end(machine, 0) != MACHINE_RUNNING) {
        spare_keep(machine);
        return true;
    }
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

void vm_update_ready(Vm *vm)
{
    /* In this order, an end that comes in between is not overwritten. */
    vm->ready = vm->run != NULL;
    if (vm->run && machine_await_end(vm->run->machine, 0) != MACHINE_RUNNING)
        vm->ready = false;

    LOCK_SCOPE(&vm->mapped_lock);
    vm->mapped = vm->run ? *ram_image(vm->run->ram) : (Tree){0};
}

Tree vm_mapped_image(Vm *vm)
{
    LOCK_SCOPE(&vm->mapped_lock);
    return vm->mapped;
}

Run *vm_take_run(Vm *vm, const char *reason)
{
    Run *run = g_steal_pointer(&vm->run);
    vm->ready = false;
    if (run)
        machine_watch(run->machine, NULL, NULL);
    /* Also without a process: streams may be waiting for a state that the VM now gives up. */
    if (reason)
        link_detach(vm->link, reason);
    else
        link_park(vm->link);
    if (!run)
        return NULL;
    expose(vm, NULL);
    network_detach(vm->network);
    console_detach(vm->console);
    vm->disk_stalled = false;
    return run;
}

void vm_halt(Vm *vm, const char *reason)
{
    Run *run = vm_take_run(vm, reason);
    if (run)
        run_discard(run);
}
