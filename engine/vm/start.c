#include "engine/vm/start.h"

#include "cow-store/base/fault.h"

/* Generous: they are for a guest that hangs, not for one that is emulated on a busy host. */
enum {
    ANSWER_TIMEOUT_MS = 120 * 1000,
    BOOT_TIMEOUT_MS = 600 * 1000,
};

/* The agent answers before systemd has started, but a command run that early would find services
 * missing and have its files in /tmp cleared. A boot that never finishes is still a VM to use. */
static bool await_boot(Vm *vm, Task *task, GError **error)
{
    if (!link_ping(vm->link, BOOT_TIMEOUT_MS, task, error))
        return false;
    g_autoptr(GError) cause = NULL;
    if (link_await_boot(vm->link, BOOT_TIMEOUT_MS, task, &cause) ||
        g_error_matches(cause, TINE_ERROR, TINE_ERROR_TIMEOUT))
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

static bool greet(Vm *vm, const Launch *launch, const Greeting *greeting, Task *task,
                  GError **error)
{
    if (launch->kernel && !await_boot(vm, task, error))
        return false;
    if ((launch->has_placeholders || vm_has_secrets(vm)) &&
        !vm_configure_secrets(vm, vm->policy, task, error))
        return false;
    if (!greeting->event)
        return link_ping(vm->link, ANSWER_TIMEOUT_MS, task, error);
    return link_prepare(vm->link, launch->kernel ? "boot" : greeting->event, greeting->hostname,
                        greeting->hostname ? vm->id : NULL, ANSWER_TIMEOUT_MS, task, error);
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
    vm->starting_profile = &launch->profile;
    bool ready = task_check(task, error) && vm_launch(vm, launch, error);
    if (ready) {
        turn_lend(greeting->turn, launch->kernel ? POWER_PATIENCE_MS : ANSWER_PATIENCE_MS);
        ready = fault_check("vm.greet", error) && greet(vm, launch, greeting, task, error);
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
