#include "engine/operations/replay/rig.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "engine/operations/replay/clocks.h"
#include "engine/qemu/stepping.h"

enum {
    /* More than the agent may send unacknowledged, so that QEMU never finds the pipe full. */
    PIPE_BYTES = 1 << 20
};

typedef struct {
    Rig *rig;
    GBytes *log;
    gid_t group;
} Furnishing;

static int make_pipe(Machine *machine, const char *name, gid_t group, GError **error)
{
    g_autofree char *path = machine_path(machine, name);
    auto_fd int fd =
        mkfifo(path, 0600) == 0 ? open(path, O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (fd < 0 || fchown(fd, -1, group) < 0 || fchmod(fd, 0660) < 0 ||
        fcntl(fd, F_SETPIPE_SZ, PIPE_BYTES) < 0) {
        fail_errno(error, "cannot make the pipe %s", path);
        return -1;
    }
    return g_steal_fd(&fd);
}

static bool furnish(Machine *machine, void *data, GError **error)
{
    const Furnishing *furnishing = data;
    Rig *rig = furnishing->rig;
    GBytes *log = furnishing->log;
    rig->to_agent_fd = make_pipe(machine, DOMAIN_PIPE_TO_AGENT, furnishing->group, error);
    if (rig->to_agent_fd < 0)
        return false;
    rig->from_agent_fd = make_pipe(machine, DOMAIN_PIPE_FROM_AGENT, furnishing->group, error);
    if (rig->from_agent_fd < 0)
        return false;
    rig->log_fd = machine_make_log(machine, !log, error);
    if (rig->log_fd < 0)
        return false;
    if (log && !file_write(rig->log_fd, g_bytes_get_data(log, NULL), g_bytes_get_size(log)))
        return fail_errno(error, "cannot write the log for QEMU");
    fault_point("rig.furnished");
    return true;
}

static bool load(Rig *rig, const Launch *launch, GBytes *devices, GError **error)
{
    QemuProcess *run = rig->process;
    rig->tether_fd = machine_tether(run->machine, error);
    if (rig->tether_fd >= 0 &&
        export_bind(home_exports_directory(run->home), run->export_name, rig->disk, error) &&
        ram_load(run->ram, launch->memory, error) &&
        machine_load_paused(run->machine, devices, error))
        return true;
    g_autofree char *complaint = machine_await_end(run->machine, 0) == MACHINE_DIED
                                     ? machine_last_error(run->machine)
                                     : NULL;
    if (complaint)
        fail_context(error, "%s", complaint);
    return false;
}

Rig *rig_new(Platform *platform, const RigSpec *spec, Task *task, GError **error)
{
    g_autoptr(Launch) launch =
        launch_prepare(platform, spec->profile, &spec->content, 1, task, error);
    g_autoptr(GBytes) devices = launch ? clocks_to_counted(launch->devices, error) : NULL;
    if (!devices)
        return NULL;

    g_autoptr(Rig) rig = g_new(Rig, 1);
    *rig = (Rig){
        .disk = spec->disk,
        .network = launch->network ? g_bytes_ref(launch->network) : NULL,
        .tether_fd = -1,
        .log_fd = -1,
        .to_agent_fd = -1,
        .from_agent_fd = -1,
    };
    MachineSpec machine = {
        .profile = spec->profile,
        .mode = spec->mode,
        .adapts_pace = spec->version == RECORDING_VERSION_ADAPTIVE,
        .furnish = furnish,
        .data = &(Furnishing){rig, spec->log, driver_runtime(platform->driver)->user.gid},
    };
    rig->process = qemu_process_launch_as(platform->driver, machine, error);
    return rig->process && load(rig, launch, devices, error) ? g_steal_pointer(&rig) : NULL;
}

void rig_free(Rig *rig)
{
    g_clear_pointer(&rig->process, qemu_process_discard);
    g_clear_pointer(&rig->network, g_bytes_unref);
    fd_clear(&rig->tether_fd);
    fd_clear(&rig->log_fd);
    fd_clear(&rig->to_agent_fd);
    fd_clear(&rig->from_agent_fd);
    g_free(rig);
}

bool rig_awaits_disk(const Rig *rig)
{
    return export_is_busy(home_exports_directory(rig->process->home), rig->process->export_name);
}

bool rig_capture(Rig *rig, Ingest *ingest, Content *content, GError **error)
{
    Ram *ram = rig->process->ram;
    g_autoptr(RamPages) room = ram_make_room(ram, error);
    g_autoptr(RamPages) changed = room ? ram_copy_changed(ram, room, error) : NULL;
    if (!changed)
        return false;
    disk_seal(rig->disk);
    return disk_ingest(rig->disk, ingest, &content->disk, error) &&
           tree_update(ingest, ram_image(ram), changed->numbers, changed->pages, changed->count,
                       &content->memory, error);
}
