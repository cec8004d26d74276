#include "engine/vm/vm.h"

#include "cow-store/base/id.h"
#include "engine/network/forward/forward.h"

enum {
    CONFIGURE_TIMEOUT_MS = 120 * 1000
};

static void on_bell(void *data)
{
    Vm *vm = data;
    vm->notify(vm, vm->notify_data);
}

Vm *vm_new(Platform *platform, const VmSpec *spec, VmEventFunc notify, void *data, GError **error)
{
    Trail *trail = audit_trail(platform->audit, spec->id, spec->name, spec->origin, error);
    if (!trail)
        return NULL;
    Vm *vm = g_new(Vm, 1);
    *vm = (Vm){
        .id = g_strdup(spec->id),
        .link = link_new(platform->loop),
        .console = console_new(platform->loop),
        .trail = trail,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .platform = platform,
        .mapped_lock = PTHREAD_MUTEX_INITIALIZER,
        .notify = notify,
        .notify_data = data,
        .network = network_new(platform->hub, trail),
        .forwards =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)forward_close),
    };
    trail_follow_link(trail, vm->link);
    if (notify)
        link_set_wake_handler(vm->link, on_bell, vm);
    vm_set_policy(vm, spec->policy);
    return vm;
}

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

bool vm_configure_secrets(Vm *vm, const Policy *policy, Task *task, GError **error)
{
    return vault_configure_guest(vm->platform->vault, vm->link, policy_secret_names(policy),
                                 CONFIGURE_TIMEOUT_MS, task, error);
}

void vm_free(Vm *vm)
{
    vm_abandon_run(vm);
    link_set_wake_handler(vm->link, NULL, NULL);
    g_hash_table_unref(vm->forwards);
    link_detach(vm->link, "the engine is stopping");
    link_unref(vm->link);
    console_detach(vm->console);
    console_unref(vm->console);
    network_free(vm->network);
    policy_unref(vm->policy);
    trail_unref(vm->trail);
    g_clear_pointer(&vm->disk, disk_free);
    g_free(vm->disk_id);
    g_free(vm->id);
    g_free(vm);
}

void vm_discard(Vm *vm)
{
    vm_halt(vm, "the VM was removed");
    vm_delete_disk(vm);
    vm_free(vm);
}

ScratchVm *vm_new_scratch(Platform *platform, const Tree *tree, GError **error)
{
    g_autofree char *id = id_generate();
    g_autoptr(Policy) closed = policy_new(NULL, NULL, NULL, NULL);
    g_autoptr(ScratchVm) vm =
        vm_new(platform, &(VmSpec){id, "scratch", closed, NULL}, NULL, NULL, error);
    return vm && vm_create_disk(vm, tree, error) ? g_steal_pointer(&vm) : NULL;
}

void vm_discard_scratch(ScratchVm *vm)
{
    g_autoptr(Trail) trail = trail_ref(vm->trail);
    vm_discard(vm);
    trail_discard(trail);
}

void vm_give_up_on_stall(Vm *vm, void *data)
{
    if (vm->disk_stalled)
        link_detach(vm->link, vm_pause_reason(vm));
}

/* The disk */

bool vm_create_disk(Vm *vm, const Tree *tree, GError **error)
{
    vm->disk_id = id_generate();
    g_autofree char *directory = platform_path(vm->platform, HOME_DISKS, vm->disk_id);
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
    g_autofree char *directory = platform_path(vm->platform, HOME_DISKS, disk_id);
    vm->disk = disk_open(directory, error);
    return vm->disk != NULL;
}

/* Returns the folder, or NULL. */
static char *take_disk(Vm *vm)
{
    g_clear_pointer(&vm->disk, disk_free);
    g_autofree char *id = g_steal_pointer(&vm->disk_id);
    return id ? platform_path(vm->platform, HOME_DISKS, id) : NULL;
}

static void delete_disk(const char *directory)
{
    g_autoptr(GError) error = NULL;
    if (directory && !disk_delete(directory, &error))
        g_warning("%s", error->message);
}

void vm_delete_disk(Vm *vm)
{
    g_autofree char *directory = take_disk(vm);
    delete_disk(directory);
}

typedef struct {
    Run *run;
    char *disk_directory;
} Shed;

static void *dispose(void *data)
{
    g_autofree Shed *shed = data;
    g_clear_pointer(&shed->run, run_discard);
    delete_disk(shed->disk_directory);
    g_free(shed->disk_directory);
    return NULL;
}

Remains *vm_shed(Vm *vm, const char *reason)
{
    Shed *shed = g_new(Shed, 1);
    shed->run = vm_take_run(vm, reason);
    shed->disk_directory = take_disk(vm);
    return g_thread_new("remains", dispose, shed);
}

void remains_await(Remains *remains)
{
    g_thread_join(remains);
}
