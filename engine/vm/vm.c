/* The job that has a VM's lock drives it from state to state. Two things happen without a job, and
 * are reported on libvirt's thread: the process ends, and the disk stalls. What those change, and
 * what other threads may read, is in a GuardedVm, under its mutex. */
#include "engine/vm/vm.h"

#include <fcntl.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "engine/network/forward/forward.h"
#include "engine/qemu/machine.h"
#include "engine/vm/compatibility.h"
#include "guest-agent/wire/session.h"

#define NETWORK_STATE_FILE "network.state"

enum {
    /* A disk request that is tried again has had time to fail by then. */
    RETRY_VERDICT_US = 500 * 1000,
    /* Retries closer together than this are logged as one. */
    RETRY_LOG_GAP_US = 10 * G_USEC_PER_SEC,
    /* No event tells of the end of a process that libvirt has lost, so a waiter also looks. */
    UNREPORTED_END_CHECK_US = G_USEC_PER_SEC,
};

typedef struct {
    Vm vm;
    atomic_uint references;

    pthread_mutex_t mutex;
    VmState state;
    Condition state_changed;
    const Machine *machine; /* that of `vm.process`, once it is connected */
    bool is_stalled;
    const char *stall_reason;
    int64_t retried_us;
    Tree mapped_image;
} GuardedVm;

static GuardedVm *guarded_part(Vm *vm)
{
    return (GuardedVm *)vm;
}

/* States */

#define STATE(name) (1U << VM_##name)
#define AT_REST (STATE(SUSPENDED) | STATE(DOZING) | STATE(STOPPED) | STATE(FAILED))

/* Where each state can lead, besides to itself and to VM_EXITED. */
static const unsigned next_states[] = {
    [VM_NEW] = STATE(STARTING) | STATE(STARTED) | AT_REST,
    [VM_STARTING] = STATE(STARTED),
    [VM_STARTED] = STATE(RUNNING) | STATE(STOPPING),
    [VM_RUNNING] = STATE(SUSPENDING) | STATE(STOPPING) | STATE(ROLLING_BACK),
    [VM_SUSPENDING] = STATE(RUNNING),
    [VM_STOPPING] = STATE(RUNNING),
    [VM_ROLLING_BACK] = STATE(RUNNING) | AT_REST,
    [VM_EXITED] = STATE(STARTING) | AT_REST,
    [VM_SUSPENDED] = STATE(STARTING) | STATE(ROLLING_BACK),
    [VM_DOZING] = STATE(STARTING) | STATE(ROLLING_BACK),
    [VM_STOPPED] = STATE(STARTING) | STATE(ROLLING_BACK),
    [VM_FAILED] = STATE(STARTING) | STATE(ROLLING_BACK),
};

void vm_transition(Vm *vm, VmState next)
{
    GuardedVm *guarded = guarded_part(vm);
    LOCK_SCOPE(&guarded->mutex);
    if (next != guarded->state && next != VM_EXITED &&
        !(next_states[guarded->state] & 1U << next)) {
        g_assert_cmpint(guarded->state, ==, VM_EXITED);
        return;
    }
    guarded->state = next;
    condition_broadcast(&guarded->state_changed);
}

VmState vm_state(Vm *vm)
{
    LOCK_SCOPE(&guarded_part(vm)->mutex);
    return guarded_part(vm)->state;
}

static VmState state_from_record(Vm *vm, const Record__Vm *record)
{
    switch (record->state) {
    case RECORD__STATE__STATE_RUNNING:
        return vm_check_end(vm) == MACHINE_RUNNING ? VM_RUNNING : VM_EXITED;
    case RECORD__STATE__STATE_SUSPENDED:
        return record->idled || record->hibernated ? VM_DOZING : VM_SUSPENDED;
    case RECORD__STATE__STATE_FAILED:
        return VM_FAILED;
    default:
        return VM_STOPPED;
    }
}

void vm_follow_record(Vm *vm, const Record__Vm *record)
{
    vm_transition(vm, state_from_record(vm, record));
    link_set_asleep(vm->link, record->state == RECORD__STATE__STATE_SUSPENDED);
    LOCK_SCOPE(&guarded_part(vm)->mutex);
    guarded_part(vm)->mapped_image = vm->process ? *ram_image(vm->process->ram) : (Tree){0};
}

Tree vm_mapped_image(Vm *vm)
{
    LOCK_SCOPE(&guarded_part(vm)->mutex);
    return guarded_part(vm)->mapped_image;
}

void vm_notify(Vm *vm, VmEvent event)
{
    if (vm->notify)
        vm->notify(vm, event, vm->notify_data);
}

/* The disk */

bool vm_create_disk(Vm *vm, const Tree *tree, GError **error)
{
    vm->disk_id = id_generate();
    g_autofree char *directory = home_path(vm->platform->home, HOME_DISKS, vm->disk_id);
    vm->disk = disk_begin(directory, tree, error);
    if (!vm->disk)
        vm_delete_disk(vm);
    return vm->disk != NULL;
}

bool vm_open_disk(Vm *vm, const char *disk_id, GError **error)
{
    if (vm->disk)
        return true;
    g_free(vm->disk_id);
    vm->disk_id = g_strdup(disk_id);
    g_autofree char *directory = home_path(vm->platform->home, HOME_DISKS, disk_id);
    vm->disk = disk_open(directory, error);
    return vm->disk != NULL;
}

/* Returns the disk's folder, or NULL. */
static char *detach_disk(Vm *vm)
{
    g_clear_pointer(&vm->disk, disk_free);
    g_autofree char *id = g_steal_pointer(&vm->disk_id);
    return id ? home_path(vm->platform->home, HOME_DISKS, id) : NULL;
}

static void delete_disk(const char *directory)
{
    g_autoptr(GError) error = NULL;
    if (directory && !disk_delete(directory, &error))
        g_warning("%s", error->message);
}

void vm_delete_disk(Vm *vm)
{
    g_autofree char *directory = detach_disk(vm);
    delete_disk(directory);
}

bool vm_is_stalled(Vm *vm)
{
    LOCK_SCOPE(&guarded_part(vm)->mutex);
    return guarded_part(vm)->is_stalled;
}

const char *vm_pause_reason(Vm *vm)
{
    GuardedVm *guarded = guarded_part(vm);
    LOCK_SCOPE(&guarded->mutex);
    bool may_fail_again = g_get_monotonic_time() - guarded->retried_us < RETRY_VERDICT_US;
    return guarded->is_stalled || may_fail_again ? guarded->stall_reason : NULL;
}

static void on_disk_stalled(Vm *vm, const char *reason)
{
    GuardedVm *guarded = guarded_part(vm);
    pthread_mutex_lock(&guarded->mutex);
    bool was_stalled = guarded->is_stalled, is_starting = guarded->state == VM_STARTING;
    guarded->is_stalled = true;
    guarded->stall_reason = reason;
    pthread_mutex_unlock(&guarded->mutex);
    if (was_stalled)
        return;
    if (is_starting) /* so that the start gives up */
        link_detach(vm->link, reason);
    vm_notify(vm, VM_EVENT_DISK_STALLED);
}

bool vm_retry_disk(Vm *vm, GError **error)
{
    GuardedVm *guarded = guarded_part(vm);
    int64_t now_us = g_get_monotonic_time();
    if (now_us - guarded->retried_us > RETRY_LOG_GAP_US)
        g_warning("VM %s is paused, and will try again: %s", vm->id, vm_pause_reason(vm));
    pthread_mutex_lock(&guarded->mutex);
    guarded->retried_us = now_us;
    guarded->is_stalled = false;
    pthread_mutex_unlock(&guarded->mutex);
    if (vm_state(vm) == VM_STOPPING)
        store_share_reserve(home_store(vm->platform->home));
    return machine_resume(vm->process->machine, error);
}

/* The end of a process */

static void set_guarded_machine(Vm *vm, const Machine *machine)
{
    GuardedVm *guarded = guarded_part(vm);
    LOCK_SCOPE(&guarded->mutex);
    guarded->machine = machine;
    guarded->is_stalled = false;
    guarded->stall_reason = NULL;
}

bool vm_check_not_frozen(Vm *vm, GError **error)
{
    GuardedVm *guarded = guarded_part(vm);
    LOCK_SCOPE(&guarded->mutex);
    return !guarded->machine || machine_check_not_frozen(guarded->machine, error);
}

void vm_cut_power(Vm *vm)
{
    GuardedVm *guarded = guarded_part(vm);
    LOCK_SCOPE(&guarded->mutex);
    if (guarded->machine)
        machine_send_kill(guarded->machine);
}

MachineEnd vm_check_end(Vm *vm)
{
    return vm->process ? machine_await_end(vm->process->machine, 0) : vm->last_end;
}

MachineEnd vm_await_end(Vm *vm, unsigned timeout_ms, Task *task)
{
    GuardedVm *guarded = guarded_part(vm);
    int64_t deadline_us = g_get_monotonic_time() + (int64_t)timeout_ms * 1000;
    for (;;) {
        MachineEnd end = vm_check_end(vm);
        int64_t now_us = g_get_monotonic_time();
        if (end != MACHINE_RUNNING || now_us >= deadline_us || !task_check(task, NULL))
            return end;
        LOCK_SCOPE(&guarded->mutex);
        if (guarded->state != VM_EXITED)
            condition_wait(&guarded->state_changed, &guarded->mutex, task,
                           MIN(deadline_us, now_us + UNREPORTED_END_CHECK_US));
    }
}

char *vm_describe_end(Vm *vm, MachineEnd end)
{
    if (!vm->process)
        return g_strdup("its process has ended");
    g_autofree char *complaint =
        end == MACHINE_DIED ? machine_last_error(vm->process->machine) : NULL;
    return g_strjoin(": ", machine_describe_end(end), complaint, NULL);
}

QemuProcess *vm_detach_process(Vm *vm, const char *reason)
{
    QemuProcess *process = g_steal_pointer(&vm->process);
    vm_transition(vm, VM_EXITED);
    vm->last_end = MACHINE_DIED;
    if (process)
        machine_watch(process->machine, NULL, NULL);
    /* Also without a process: streams may be waiting for a state that the VM now gives up. */
    if (reason)
        link_detach(vm->link, reason);
    else
        link_close_keeping_session(vm->link);
    if (!process)
        return NULL;
    set_guarded_machine(vm, NULL);
    network_detach(vm->network);
    console_detach(vm->console);
    return process;
}

void vm_halt(Vm *vm, const char *reason)
{
    QemuProcess *process = vm_detach_process(vm, reason);
    if (process)
        qemu_process_discard(process);
}

typedef struct {
    QemuProcess *process;
    char *disk_directory;
} Detached;

static void *tear_down(void *data)
{
    g_autofree Detached *detached = data;
    g_clear_pointer(&detached->process, qemu_process_discard);
    delete_disk(detached->disk_directory);
    g_free(detached->disk_directory);
    return NULL;
}

Teardown *vm_begin_teardown(Vm *vm, const char *reason)
{
    Detached *detached = g_new(Detached, 1);
    detached->process = vm_detach_process(vm, reason);
    detached->disk_directory = detach_disk(vm);
    return g_thread_new("teardown", tear_down, detached);
}

void teardown_wait(Teardown *teardown)
{
    g_thread_join(teardown);
}

/* The start of a process */

static void on_machine_event(MachineEnd end, const char *stall, void *vm)
{
    if (end == MACHINE_RUNNING) {
        on_disk_stalled(vm, stall);
        return;
    }
    vm_transition(vm, VM_EXITED);
    link_detach(((Vm *)vm)->link, machine_describe_end(end));
    vm_notify(vm, VM_EVENT_EXITED);
}

static bool connect_network(Vm *vm, GBytes *saved, GError **error)
{
    QemuProcess *process = vm->process;
    if (process->network_fd < 0)
        process->network_fd = machine_connect(process->machine, DOMAIN_NETWORK_SOCKET, error);
    g_autofree char *state_path = machine_path(process->machine, NETWORK_STATE_FILE);
    return process->network_fd >= 0 &&
           (vm->holds_network || network_attach(vm->network, g_steal_fd(&process->network_fd),
                                                saved, state_path, error));
}

/* The agent's socket is connected before any device state loads: a port that was backed up when it
 * was captured would stall otherwise. */
static bool connect_machine(Vm *vm, LinkSession session, GBytes *saved_network, GError **error)
{
    QemuProcess *process = vm->process;
    auto_fd int console = machine_connect(process->machine, DOMAIN_CONSOLE_SOCKET, error);
    if (console >= 0 && process->agent_fd < 0)
        process->agent_fd = machine_connect(process->machine, DOMAIN_AGENT_SOCKET, error);
    if (console < 0 || process->agent_fd < 0)
        return false;
    int agent = fcntl(process->agent_fd, F_DUPFD_CLOEXEC, 0);
    if (agent < 0)
        return fail_errno(error, "cannot keep the agent's socket");

    console_attach(vm->console, g_steal_fd(&console));
    link_attach(vm->link, agent, session);
    set_guarded_machine(vm, process->machine);
    machine_watch(process->machine, on_machine_event, vm);
    return connect_network(vm, saved_network, error);
}

static bool load_guest(QemuProcess *process, const Launch *launch, GError **error)
{
    if (!launch->kernel)
        return ram_load(process->ram, launch->memory, error) &&
               machine_load(process->machine, launch->devices, error);
    /* QEMU has already written to the RAM of a guest that is to boot. */
    return ram_move(process->ram, launch->memory, NULL, -1, error) &&
           machine_resume(process->machine, error);
}

static bool launch_process(Vm *vm, const Launch *launch, GError **error)
{
    Platform *platform = vm->platform;
    vm->process = launch->kernel ? qemu_process_launch(platform->driver, &launch->profile,
                                                       launch->kernel, launch->initramfs, error)
                                 : qemu_pool_take(platform->pool, &launch->profile, error);
    if (!vm->process) {
        vm_transition(vm, VM_EXITED);
        return false;
    }

    /* What QEMU received before the load would be written into RAM that the load then disowns. */
    link_hold(vm->link);
    LinkSession session = launch->kernel ? LINK_NEW_SESSION : LINK_CONTINUE;
    bool launched = export_bind(home_exports_directory(platform->home), vm->process->export_name,
                                vm->disk, error) &&
                    connect_machine(vm, session, launch->network, error) &&
                    fault_check("vm.load", error) && load_guest(vm->process, launch, error);
    link_release(vm->link);
    if (!launched)
        vm_halt(vm, "the VM did not start");
    return launched;
}

bool vm_begin_start(Vm *vm, const Launch *launch, Task *task, GError **error)
{
    if (launch->kernel)
        task_report(task, "Booting", 0, 0);
    if (!task_check(task, error))
        return false;
    vm_transition(vm, VM_STARTING);
    vm->has_old_agent = false;
    vm->launch = launch_process(vm, launch, error) ? launch : NULL;
    return vm->launch != NULL;
}

ParkedGuest *vm_park(Vm *vm, GError **error)
{
    if (!machine_pause(vm->process->machine, error) || !disk_wait_durable(vm->disk, error))
        return NULL;
    ParkedGuest guest = {vm_detach_process(vm, "the guest was parked"),
                         g_steal_pointer(&vm->disk_id), g_steal_pointer(&vm->disk)};
    return g_memdup2(&guest, sizeof guest);
}

void parked_guest_discard(ParkedGuest *guest)
{
    g_autofree char *directory = home_path(guest->process->home, HOME_DISKS, guest->disk_id);
    qemu_process_discard(guest->process);
    disk_free(guest->disk);
    delete_disk(directory);
    g_free(guest->disk_id);
    g_free(guest);
}

bool vm_begin_start_parked(Vm *vm, ParkedGuest *guest, const Launch *launch, GError **error)
{
    vm_transition(vm, VM_STARTING);
    vm->process = guest->process;
    vm->disk_id = guest->disk_id;
    vm->disk = guest->disk;
    g_free(guest);
    if (connect_machine(vm, LINK_NEW_SESSION, launch->network, error) &&
        machine_resume(vm->process->machine, error))
        vm->launch = launch;
    else
        vm_halt(vm, "the VM did not start");
    return vm->launch != NULL;
}

/* Where the machine has ended, that explains more than the link's error does. */
static void explain_failed_start(Vm *vm, GError **error)
{
    MachineEnd end = vm_check_end(vm);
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

bool vm_finish_start(Vm *vm, bool ready, GError **error)
{
    const Launch *launch = g_steal_pointer(&vm->launch);
    memory_reservation_release_one(launch->reservation);
    if (ready && launch->devices &&
        launch->profile.accelerator == RECORD__ACCELERATOR__ACCELERATOR_KVM)
        kvm_note_restored(vm->platform->driver);
    if (ready)
        vm_transition(vm, VM_STARTED);
    /* A stall just after the guest's answer has cut the link all the same. */
    if (ready && vm_is_stalled(vm))
        ready = fail(error, TINE_ERROR_UNAVAILABLE, "%s", vm_pause_reason(vm));
    if (ready)
        return true;
    explain_failed_start(vm, error);
    vm_halt(vm, "the VM did not start");
    return false;
}

bool vm_adopt(Vm *vm, const Record__Vm *record, GError **error)
{
    MachineEnd end = MACHINE_DIED;
    vm->process = qemu_process_adopt(vm->platform->driver, record, &end, error);
    if (!vm->process && end == MACHINE_RUNNING)
        return false;
    vm_transition(vm, vm->process ? VM_STARTED : VM_EXITED);
    if (!vm->process) {
        vm->last_end = end;
        return true;
    }
    vm->has_old_agent = record->run->agent_revision < AGENT_REVISION;
    fault_point("vm.adopt");

    /* The last engine may have died during a capture, with the guest paused. If the machine has
     * ended since, the next job records that. */
    g_autoptr(GError) cause = NULL;
    if ((connect_machine(vm, LINK_NEW_SESSION, NULL, &cause) &&
         machine_resume(vm->process->machine, &cause)) ||
        vm_check_end(vm) != MACHINE_RUNNING) {
        machine_reserve_status_space(vm->process->machine);
        return true;
    }
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

/* Making and freeing */

void vm_set_policy(Vm *vm, Policy *policy)
{
    g_clear_pointer(&vm->policy, policy_unref);
    vm->policy = policy_ref(policy);
    network_set_policy(vm->network, policy);
}

bool vm_has_secrets(const Vm *vm)
{
    return policy_secret_names(vm->policy)[0] != NULL;
}

static void on_wake_requested(void *vm)
{
    vm_notify(vm, VM_EVENT_WAKE_REQUESTED);
}

Vm *vm_new(Platform *platform, const VmSpec *spec, VmEventFunc notify, void *data, GError **error)
{
    Trail *trail =
        audit_trail(home_audit(platform->home), spec->id, spec->name, spec->origin, error);
    if (!trail)
        return NULL;
    GuardedVm *guarded = g_new(GuardedVm, 1);
    *guarded = (GuardedVm){.references = 1, .mutex = PTHREAD_MUTEX_INITIALIZER, .state = VM_NEW};
    Vm *vm = &guarded->vm;
    *vm = (Vm){
        .id = g_strdup(spec->id),
        .link = link_new(platform->loop),
        .console = console_new(platform->loop),
        .trail = trail,
        .platform = platform,
        .notify = notify,
        .notify_data = data,
        .last_end = MACHINE_DIED,
        .network = network_new(platform->network_thread, trail),
        .forwards =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)forward_close),
    };
    trail_follow_link(trail, vm->link);
    link_set_wake_handler(vm->link, on_wake_requested, vm);
    vm_set_policy(vm, spec->policy);
    return vm;
}

Vm *vm_ref(Vm *vm)
{
    guarded_part(vm)->references++;
    return vm;
}

void vm_unref(Vm *vm)
{
    if (--guarded_part(vm)->references > 0)
        return;
    link_unref(vm->link);
    console_unref(vm->console);
    trail_unref(vm->trail);
    g_free(vm->id);
    g_free(guarded_part(vm));
}

void vm_close(Vm *vm)
{
    set_guarded_machine(vm, NULL);
    g_clear_pointer(&vm->process, qemu_process_free);
    link_set_wake_handler(vm->link, NULL, NULL);
    g_hash_table_unref(vm->forwards);
    link_detach(vm->link, "the engine is stopping");
    console_detach(vm->console);
    network_free(vm->network);
    policy_unref(vm->policy);
    g_clear_pointer(&vm->disk, disk_free);
    g_free(vm->disk_id);
    vm_unref(vm);
}

void vm_discard(Vm *vm)
{
    vm_halt(vm, "the VM was removed");
    vm_delete_disk(vm);
    vm_close(vm);
}
