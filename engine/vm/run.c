#include "engine/vm/run.h"

#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "engine/qemu/domain-xml.h"

static Run *run_new(Platform *platform)
{
    Run *run = g_new(Run, 1);
    *run = (Run){.platform = platform, .agent_fd = -1};
    return run;
}

void run_free(Run *run)
{
    g_clear_pointer(&run->ram, ram_free);
    g_clear_pointer(&run->machine, machine_free);
    fd_clear(&run->agent_fd);
    g_free(run->export_name);
    g_free(run);
}

void run_discard(Run *run)
{
    if (run->machine)
        machine_kill(run->machine);
    g_autoptr(GError) error = NULL;
    if (run->export_name &&
        !export_remove(run->platform->exports_directory, run->export_name, &error))
        g_warning("%s", error->message);
    run_free(run);
}

static bool open_ram(Run *run, const Record__Profile *profile, GError **error)
{
    int mapper = machine_connect(run->machine, DOMAIN_MAPPER_SOCKET, error);
    if (mapper >= 0)
        run->ram = ram_open(run->platform->store, machine_pid(run->machine), mapper,
                            profile->memory_bytes, error);
    return run->ram != NULL;
}

Run *run_launch_as(Platform *platform, MachineSpec spec, GError **error)
{
    if (!platform_start(platform, error))
        return NULL;
    const Record__Profile *profile = spec.profile;
    Run *run = run_new(platform);
    run->generation = qemu_capabilities_refresh(platform->capabilities);
    run->export_name = export_create(platform->exports_directory, profile->disk_bytes, error);
    spec.export_name = run->export_name;
    if (run->export_name)
        run->machine = machine_launch(platform->hypervisor, &spec, error);
    if (run->machine && open_ram(run, profile, error))
        return run;
    run_discard(run);
    return NULL;
}

Run *run_launch(Platform *platform, const Record__Profile *profile, GBytes *kernel,
                GBytes *initramfs, GError **error)
{
    MachineSpec spec = {.profile = profile, .kernel = kernel, .initramfs = initramfs};
    return run_launch_as(platform, spec, error);
}

Run *run_adopt(Platform *platform, const Record__Vm *record, MachineEnd *end, GError **error)
{
    const HomeProcess *survivor =
        home_processes_get(platform->survivors, record->run->id, record->run->pid);
    bool survives = survivor && survivor->is_ours;
    Machine *machine = machine_adopt(platform->hypervisor, record->run->id, record->run->pid,
                                     survives, end, error);
    if (!machine)
        return NULL;
    Run *run = run_new(platform);
    run->machine = machine;
    run->export_name = g_strdup(record->run->export_name);
    g_autoptr(GError) cause = NULL;
    if (open_ram(run, record->profile, &cause))
        return run;

    *end = machine_await_end(machine, 0);
    if (*end == MACHINE_RUNNING) {
        g_propagate_error(error, g_steal_pointer(&cause));
        run_free(run);
    } else {
        run_discard(run);
    }
    return NULL;
}
