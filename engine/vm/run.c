/* A VM's QEMU process: starting it, taking it over, and ending it. */
#include "engine/vm/vm.h"

#include <fcntl.h>

#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "engine/qemu/domain-xml.h"

#define NETWORK_STATE_FILE "network.state"

static void run_free(Run *run)
{
    g_clear_pointer(&run->machine, machine_free);
    fd_clear(&run->agent_fd);
    g_free(run->export_name);
    g_free(run);
}

void vm_abandon_run(Vm *vm)
{
    g_clear_pointer(&vm->run, run_free);
}

static const char *describe_end(MachineEnd end)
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

char *vm_describe_end(Vm *vm, MachineEnd end)
{
    g_autofree char *complaint = end == MACHINE_DIED ? machine_last_error(vm->run->machine) : NULL;
    return g_strjoin(": ", describe_end(end), complaint, NULL);
}

static void on_machine_event(MachineEnd end, void *data)
{
    Vm *vm = data;
    if (end != MACHINE_RUNNING) {
        vm->ready = false;
        link_detach(vm->link, describe_end(end));
    } else if (vm->starting) {
        link_detach(vm->link, "a request to its disk failed, and engine.log says why");
    } else if (atomic_exchange(&vm->disk_stalled, true)) {
        return;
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
static bool connect_machine(Vm *vm, GError **error)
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
    link_attach(vm->link, g_steal_fd(&agent), LINK_NEW_SESSION);
    machine_watch(run->machine, on_machine_event, vm);
    return true;
}

Ram *vm_open_ram(Vm *vm, GError **error)
{
    return ram_open(machine_pid(vm->run->machine), vm->run->memory.size_bytes, error);
}

static bool start_machine(Vm *vm, const Launch *launch, GError **error)
{
    Run *run = vm->run;
    const char *exports = vm->platform->exports_directory;
    run->export_name = export_create(exports, launch->profile.disk_bytes, error);
    if (!run->export_name || !export_bind(exports, run->export_name, vm->disk, error))
        return false;

    MachineSpec spec = {&launch->profile, launch->memory->fd, run->export_name, launch->kernel,
                        launch->initramfs};
    run->machine = machine_launch(vm->platform->hypervisor, &spec, error);
    if (!run->machine || !connect_machine(vm, error) ||
        !connect_network(vm, launch->network, error))
        return false;
    /* Even with nothing to write, this refuses a VM that could never be captured. */
    g_autoptr(Ram) ram = vm_open_ram(vm, error);
    if (!ram || !ram_write(ram, launch->memory->patch, error))
        return false;
    return launch->devices ? machine_load(run->machine, launch->devices, error)
                           : machine_resume(run->machine, error);
}

bool vm_launch(Vm *vm, const Launch *launch, GError **error)
{
    vm->run = g_new(Run, 1);
    *vm->run = (Run){.memory = launch->memory->tree, .agent_fd = -1};

    /* What QEMU received before the load would be written into RAM that the load then disowns. */
    link_hold(vm->link);
    bool started = start_machine(vm, launch, error);
    link_release(vm->link);
    if (!started)
        vm_halt(vm, "the VM did not start");
    return started;
}

bool vm_adopt(Vm *vm, const Record__Run *record, MachineEnd *end, GError **error)
{
    Machine *machine = machine_adopt(vm->platform->hypervisor, record->id, record->pid, end, error);
    if (!machine)
        return *end != MACHINE_RUNNING;
    vm->run = g_new(Run, 1);
    *vm->run = (Run){machine, g_strdup(record->export_name), tree_from_record(record->memory), -1};
    /* The engine may have died during a capture. If the machine has ended since, a job sees to it.
     */
    g_autoptr(GError) cause = NULL;
    if ((connect_machine(vm, &cause) && connect_network(vm, NULL, &cause) &&
         machine_resume(machine, &cause)) ||
        machine_await_end(machine, 0) != MACHINE_RUNNING)
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

void vm_update_ready(Vm *vm)
{
    /* In this order, an end that comes in between is not overwritten. */
    vm->ready = vm->run != NULL;
    if (vm->run && machine_await_end(vm->run->machine, 0) != MACHINE_RUNNING)
        vm->ready = false;
}

void vm_halt(Vm *vm, const char *reason)
{
    Run *run = g_steal_pointer(&vm->run);
    vm->ready = false;
    if (!run)
        return;
    network_detach(vm->network);
    if (run->machine)
        machine_kill(run->machine);
    link_detach(vm->link, reason);
    console_detach(vm->console);
    vm->disk_stalled = false;

    g_autoptr(GError) error = NULL;
    if (run->export_name &&
        !export_remove(vm->platform->exports_directory, run->export_name, &error))
        g_warning("%s", error->message);
    run_free(run);
}
