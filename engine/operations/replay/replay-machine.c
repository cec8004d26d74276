#include "engine/operations/replay/replay-machine.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "engine/operations/replay/clocks.h"
#include "engine/operations/replay/log.h"
#include "engine/qemu/machine.h"

enum {
    /* More than the agent may send unacknowledged, so that QEMU never finds the pipe full. */
    PIPE_BYTES = 1 << 20,
    MAX_DEVICE_STATE_BYTES = 64 << 20,
};

bool recording_check(const Record__Recording *recording, GError **error)
{
    const Record__Profile *profile = recording->profile;
    const Record__Content *content = recording->content;
    if (recording->version != RECORDING_VERSION)
        return fail(
            error, TINE_ERROR_UNSUPPORTED, "it has version %u, which %s", recording->version,
            recording->version > RECORDING_VERSION ? "needs a newer Tine"
                                                   : "Tine no longer replays; record it again");
    if (profile->accelerator != RECORD__ACCELERATOR__ACCELERATOR_TCG || profile->cpus != 1 ||
        content->memory->size_bytes != profile->memory_bytes || profile->memory_bytes == 0 ||
        content->disk->size_bytes != profile->disk_bytes ||
        content->devices->size_bytes > MAX_DEVICE_STATE_BYTES ||
        recording->log->size_bytes > LOG_MAX_BYTES)
        return fail(error, TINE_ERROR_DAMAGED, "its record is malformed");
    return true;
}

typedef struct {
    ReplayMachine *qemu;
    GBytes *log;
    gid_t group;
} FileSetup;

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

static bool make_files(Machine *machine, void *data, GError **error)
{
    const FileSetup *setup = data;
    ReplayMachine *qemu = setup->qemu;
    GBytes *log = setup->log;
    qemu->to_agent_fd = make_pipe(machine, DOMAIN_PIPE_TO_AGENT, setup->group, error);
    if (qemu->to_agent_fd < 0)
        return false;
    qemu->from_agent_fd = make_pipe(machine, DOMAIN_PIPE_FROM_AGENT, setup->group, error);
    if (qemu->from_agent_fd < 0)
        return false;
    qemu->log_fd = machine_make_log(machine, !log, error);
    if (qemu->log_fd < 0)
        return false;
    if (log && !file_write(qemu->log_fd, g_bytes_get_data(log, NULL), g_bytes_get_size(log)))
        return fail_errno(error, "cannot write the log for QEMU");
    fault_point("replay.prepared");
    return true;
}

static bool load(ReplayMachine *qemu, const Launch *launch, GBytes *devices, GError **error)
{
    QemuProcess *process = qemu->process;
    qemu->kill_on_close_fd = machine_kill_on_close(process->machine, error);
    if (qemu->kill_on_close_fd >= 0 &&
        export_bind(home_exports_directory(process->home), process->export_name, qemu->disk,
                    error) &&
        ram_load(process->ram, launch->memory, error) &&
        machine_load_paused(process->machine, devices, error))
        return true;
    g_autofree char *message = machine_await_end(process->machine, 0) == MACHINE_DIED
                                   ? machine_last_error(process->machine)
                                   : NULL;
    if (message)
        fail_context(error, "%s", message);
    return false;
}

ReplayMachine *replay_machine_new(Platform *platform, const ReplayMachineSpec *spec, Task *task,
                                  GError **error)
{
    g_autoptr(Launch) launch =
        launch_prepare(platform, spec->profile, &spec->content, 1, task, error);
    g_autoptr(GBytes) devices = launch ? clocks_to_counted(launch->devices, error) : NULL;
    if (!devices)
        return NULL;

    g_autoptr(ReplayMachine) qemu = g_new(ReplayMachine, 1);
    *qemu = (ReplayMachine){
        .disk = spec->disk,
        .network = launch->network ? g_bytes_ref(launch->network) : NULL,
        .kill_on_close_fd = -1,
        .log_fd = -1,
        .to_agent_fd = -1,
        .from_agent_fd = -1,
    };
    MachineSpec machine_spec = {
        .profile = spec->profile,
        .mode = spec->mode,
        .prepare_folder = make_files,
        .data = &(FileSetup){qemu, spec->log, driver_runtime(platform->driver)->user.gid},
    };
    qemu->process = qemu_process_launch_as(platform->driver, machine_spec, error);
    return qemu->process && load(qemu, launch, devices, error) ? g_steal_pointer(&qemu) : NULL;
}

void replay_machine_free(ReplayMachine *qemu)
{
    g_clear_pointer(&qemu->process, qemu_process_discard);
    g_clear_pointer(&qemu->network, g_bytes_unref);
    fd_clear(&qemu->kill_on_close_fd);
    fd_clear(&qemu->log_fd);
    fd_clear(&qemu->to_agent_fd);
    fd_clear(&qemu->from_agent_fd);
    g_free(qemu);
}

bool replay_machine_awaits_disk(const ReplayMachine *qemu)
{
    return export_is_busy(home_exports_directory(qemu->process->home), qemu->process->export_name);
}

bool replay_machine_capture(ReplayMachine *qemu, Ingest *ingest, Content *content, GError **error)
{
    Ram *ram = qemu->process->ram;
    g_autoptr(RamPages) room = ram_make_room(ram, error);
    g_autoptr(RamPages) changed = room ? ram_copy_changed(ram, room, error) : NULL;
    if (!changed)
        return false;
    disk_seal(qemu->disk);
    return disk_ingest(qemu->disk, ingest, &content->disk, error) &&
           tree_update(ingest, ram_image(ram), changed->numbers, changed->pages, changed->count,
                       &content->memory, error);
}
