#include "engine/vm/qemu-process.h"

#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "engine/qemu/domain-xml.h"

static QemuProcess *qemu_process_new(Driver *driver)
{
    QemuProcess *process = g_new(QemuProcess, 1);
    *process = (QemuProcess){.home = driver_home(driver), .agent_fd = -1, .network_fd = -1};
    return process;
}

void memory_move_free(MemoryMove *move)
{
    pin_free(move->pin);
    g_free(move);
}

void qemu_process_free(QemuProcess *process)
{
    g_clear_pointer(&process->ram, ram_free);
    g_clear_pointer(&process->machine, machine_free);
    fd_clear(&process->agent_fd);
    fd_clear(&process->network_fd);
    g_clear_pointer(&process->planned_move, memory_move_free);
    g_free(process->export_name);
    g_free(process);
}

void qemu_process_discard(QemuProcess *process)
{
    if (process->machine)
        machine_kill(process->machine);
    g_autoptr(GError) error = NULL;
    if (process->export_name &&
        !export_remove(home_exports_directory(process->home), process->export_name, &error))
        g_warning("%s", error->message);
    qemu_process_free(process);
}

static bool open_ram(QemuProcess *process, const Record__Profile *profile, GError **error)
{
    process->has_pinned_pages =
        profile->nested && profile->accelerator == RECORD__ACCELERATOR__ACCELERATOR_KVM;
    int mapper = machine_connect(process->machine, DOMAIN_MAPPER_SOCKET, error);
    if (mapper >= 0)
        process->ram = ram_open(home_store(process->home), machine_pid(process->machine), mapper,
                                profile->memory_bytes, error);
    return process->ram != NULL;
}

QemuProcess *qemu_process_launch_as(Driver *driver, MachineSpec spec, GError **error)
{
    if (!driver_start(driver, error))
        return NULL;
    const Record__Profile *profile = spec.profile;
    QemuProcess *process = qemu_process_new(driver);
    process->generation = qemu_capabilities_refresh(driver_capabilities(driver));
    process->export_name =
        export_create(home_exports_directory(process->home), profile->disk_bytes, error);
    spec.export_name = process->export_name;
    if (process->export_name)
        process->machine = machine_launch(driver_hypervisor(driver), &spec, error);
    if (process->machine && open_ram(process, profile, error))
        return process;
    qemu_process_discard(process);
    return NULL;
}

QemuProcess *qemu_process_launch(Driver *driver, const Record__Profile *profile, GBytes *kernel,
                                 GBytes *initramfs, GError **error)
{
    MachineSpec spec = {.profile = profile, .kernel = kernel, .initramfs = initramfs};
    return qemu_process_launch_as(driver, spec, error);
}

bool qemu_process_is_usable(const QemuProcess *process, Driver *driver)
{
    /* An older QEMU may not load what the present one has saved. */
    return process->generation == qemu_capabilities_refresh(driver_capabilities(driver)) &&
           machine_await_end(process->machine, 0) == MACHINE_RUNNING &&
           machine_check_not_frozen(process->machine, NULL) &&
           machine_has_folder(process->machine) && ram_check(process->ram, NULL) &&
           export_exists(home_exports_directory(process->home), process->export_name);
}

QemuProcess *qemu_process_adopt(Driver *driver, const Record__Vm *record, MachineEnd *end,
                                GError **error)
{
    const HomeProcess *found =
        home_processes_get(driver_found_processes(driver), record->run->id, record->run->pid);
    bool survives = found && found->is_ours;
    Machine *machine = machine_adopt(driver_hypervisor(driver), record->run->id, record->run->pid,
                                     survives, end, error);
    if (!machine)
        return NULL;
    QemuProcess *process = qemu_process_new(driver);
    process->machine = machine;
    process->export_name = g_strdup(record->run->export_name);
    g_autoptr(GError) cause = NULL;
    if (open_ram(process, record->profile, &cause))
        return process;

    *end = machine_await_end(machine, 0);
    if (*end == MACHINE_RUNNING) {
        g_propagate_error(error, g_steal_pointer(&cause));
        qemu_process_free(process);
    } else {
        qemu_process_discard(process);
    }
    return NULL;
}
