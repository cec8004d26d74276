#include "engine/vm/start.h"

#include "cow-store/base/fault.h"
#include "engine/vm/guest.h"

/* Without an event, nothing depends on the new agent. Such a start is how to reach a guest that
 * has no room for one. */
static bool upgrade_agent(Vm *vm, const Greeting *greeting, Task *task, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (guest_upgrade_agent(vm, task, &cause))
        return true;
    if (greeting->event || g_error_matches(cause, TINE_ERROR, TINE_ERROR_TIMEOUT) ||
        !task_check(task, NULL)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    g_message("VM %s: %s", vm->id, cause->message);
    return true;
}

static bool greet(Vm *vm, const Launch *launch, const Greeting *greeting, Task *task,
                  GError **error)
{
    const GuestSetup setup = {
        .event = launch->kernel && greeting->event ? "boot" : greeting->event,
        .hostname = greeting->hostname,
        .tsc_khz = launch_tsc_khz(launch),
        .has_placeholders = launch->has_placeholders,
    };
    return (launch->kernel ? guest_await_agent(vm, task, error)
                           : upgrade_agent(vm, greeting, task, error)) &&
           guest_set_up(vm, &setup, task, error);
}

/* Where the machine has ended, that explains more than the link's error does. */
static void explain(Vm *vm, GError **error)
{
    MachineEnd end = machine_await_end(vm->run->machine, 0);
    if (end == MACHINE_RUNNING) {
        fail_context(error, "the guest did not become ready");
        return;
    }
    g_autofree char *description = vm_describe_end(vm, end);
    console_detach(vm->console);
    g_autofree char *line = console_last_lines(vm->console, 1);
    g_clear_error(error);
    if (end == MACHINE_DIED)
        fail(error, TINE_ERROR_FAILED, "%s", description);
    else
        fail(error, TINE_ERROR_FAILED, "%s as it started; its console ends with: %s", description,
             line);
}

bool vm_start(Vm *vm, const Launch *launch, const Greeting *greeting, Task *task, GError **error)
{
    if (launch->kernel)
        task_report(task, "Booting", 0, 0);
    vm->starting = true;
    vm->has_old_agent = false;
    vm->starting_profile = &launch->profile;
    bool ready = task_check(task, error) && vm_launch(vm, launch, error);
    if (ready) {
        turn_lend(greeting->turn, launch->kernel ? POWER_PATIENCE_MS : ANSWER_PATIENCE_MS);
        ready = fault_check("vm.set-up", error) && greet(vm, launch, greeting, task, error);
        turn_reclaim(greeting->turn);
    }
    vm->starting_profile = NULL;
    vm->starting = false;
    memory_hold_release_one(launch->hold);
    /* A stall just after the guest's answer has cut the link all the same. */
    if (ready && vm->disk_stalled)
        ready = fail(error, TINE_ERROR_UNAVAILABLE, "%s", vm_pause_reason(vm));
    if (ready || !vm->run)
        return ready;
    explain(vm, error);
    vm_halt(vm, "the VM did not start");
    return false;
}
