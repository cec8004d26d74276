#include "engine/vm/guest.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "engine/host/process.h"
#include "guest-agent/wire/session.h"
#include "images/programs/program.h"

enum {
    /* Generous: these are for a guest that hangs, not for one that is emulated on a busy host. */
    ANSWER_TIMEOUT_MS = 120 * 1000,
    BOOT_TIMEOUT_MS = 600 * 1000,
    /* For programs that have just started to go quiet. */
    MAX_SETTLING_MS = 10 * 1000,
};

static GBytes *load_agent(GError **error)
{
    g_autofree char *path = program_find_own("tine-agent", error);
    size_t size;
    char *content = path ? file_load(path, &size, error) : NULL;
    return content ? g_bytes_new_take(content, size) : NULL;
}

bool guest_upgrade_agent(Vm *vm, Task *task, GError **error)
{
    if (!link_await_agent(vm->link, ANSWER_TIMEOUT_MS, task, error))
        return false;
    if (link_agent_revision(vm->link) >= AGENT_REVISION)
        return true;
    g_autoptr(GBytes) program = load_agent(error);
    return (program && link_replace_agent(vm->link, program, ANSWER_TIMEOUT_MS, task, error)) ||
           fail_context(error, "cannot upgrade its agent");
}

/* A command that ran before systemd had finished would find services missing, and have its files in
 * /tmp cleared. */
static bool await_boot(Vm *vm, Agent__Sharing sharing, bool *timed_out, Task *task, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (link_await_boot(vm->link, sharing, timed_out, BOOT_TIMEOUT_MS, task, &cause))
        return true;
    *timed_out = g_error_matches(cause, TINE_ERROR, TINE_ERROR_TIMEOUT);
    if (!*timed_out)
        g_propagate_error(error, g_steal_pointer(&cause));
    return *timed_out;
}

bool guest_configure_secrets(Vm *vm, const Policy *policy, Task *task, GError **error)
{
    return vault_configure_guest(home_vault(vm->platform->home), vm->link,
                                 policy_secret_names(policy), ANSWER_TIMEOUT_MS, task, error);
}

static bool run_event(Vm *vm, Preparation *preparation, Task *task, GError **error)
{
    if (!link_prepare(vm->link, preparation, ANSWER_TIMEOUT_MS, task, error))
        return false;
    if (!preparation->holds_init || !preparation->event)
        return true;
    task_report(task, "Starting services", 0, 0);
    /* Reseeding has the agent find the services' generators now, and not in each fork. */
    *preparation = (Preparation){.reseeds = true, .event = preparation->event};
    bool timed_out;
    return await_boot(vm, AGENT__SHARING__SHARING_NONE, &timed_out, task, error) &&
           link_prepare(vm->link, preparation, ANSWER_TIMEOUT_MS, task, error);
}

bool guest_prepare(Vm *vm, Preparation *preparation, Task *task, GError **error)
{
    if (!run_event(vm, preparation, task, error))
        return false;
    /* So that a server listens by the time its VM is ready. A recorded fork has no `process`. */
    if (preparation->starts_program && vm->process)
        process_await_quiet(machine_pid(vm->process->machine), MAX_SETTLING_MS);
    return true;
}

bool guest_set_up(Vm *vm, const GuestSetup *setup, Task *task, GError **error)
{
    bool has_secrets = setup->has_placeholders || vm_has_secrets(vm);
    if (!setup->event)
        return (!has_secrets || guest_configure_secrets(vm, vm->policy, task, error)) &&
               link_ping(vm->link, ANSWER_TIMEOUT_MS, task, error);

    Preparation preparation = {
        .reseeds = true,
        .tsc_khz = setup->tsc_khz,
        .hostname = setup->hostname,
        .machine_id = setup->hostname ? vm->id : NULL,
    };
    /* Secrets run hooks of their own, which come after the randomness and before the event's. */
    if (has_secrets) {
        if (!link_prepare(vm->link, &preparation, ANSWER_TIMEOUT_MS, task, error) ||
            !guest_configure_secrets(vm, vm->policy, task, error))
            return false;
        preparation = (Preparation){0};
    }
    preparation.event = setup->event;
    return guest_prepare(vm, &preparation, task, error);
}

bool guest_boot_shared(Vm *vm, bool prestart, uint32_t tsc_khz, bool *timed_out, Task *task,
                       GError **error)
{
    Agent__Sharing sharing =
        prestart ? AGENT__SHARING__SHARING_EVERYTHING : AGENT__SHARING__SHARING_SYSTEM;
    Preparation preparation = {.tsc_khz = tsc_khz, .event = prestart ? "boot" : NULL};
    if (!await_boot(vm, sharing, timed_out, task, error) ||
        !link_prepare(vm->link, &preparation, ANSWER_TIMEOUT_MS, task, error))
        return false;
    /* Whatever the guest has yet to do, every VM made from it would do again. That includes the
     * agent's search for the generators that it must reseed. */
    process_await_quiet(machine_pid(vm->process->machine), MAX_SETTLING_MS);
    return link_prepare(vm->link, &(Preparation){.reseeds = true}, ANSWER_TIMEOUT_MS, task, error);
}

/* Without an event, nothing depends on the new agent. Such a start is how to reach a guest that
 * has no room for one. */
static bool upgrade_restored_agent(Vm *vm, const char *event, Task *task, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (guest_upgrade_agent(vm, task, &cause))
        return true;
    if (event || g_error_matches(cause, TINE_ERROR, TINE_ERROR_TIMEOUT) ||
        !task_check(task, NULL)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    g_message("VM %s: %s", vm->id, cause->message);
    return true;
}

bool guest_make_ready(Vm *vm, const Launch *launch, const char *event, const char *hostname,
                      Task *task, GError **error)
{
    const GuestSetup setup = {
        .event = launch->kernel && event ? "boot" : event,
        .hostname = hostname,
        .tsc_khz = launch_tsc_khz(launch),
        .has_placeholders = launch->has_placeholders,
    };
    return fault_check("vm.set-up", error) &&
           (launch->kernel ? link_ping(vm->link, BOOT_TIMEOUT_MS, task, error)
                           : upgrade_restored_agent(vm, event, task, error)) &&
           guest_set_up(vm, &setup, task, error);
}

bool guest_start(Vm *vm, const Launch *launch, const char *event, const char *hostname, Task *task,
                 GError **error)
{
    if (!vm_begin_start(vm, launch, task, error))
        return false;
    bool ready = guest_make_ready(vm, launch, event, hostname, task, error);
    return vm_finish_start(vm, ready, error);
}
