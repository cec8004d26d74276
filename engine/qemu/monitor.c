/* What a machine is told through a monitor of the engine's own. libvirt follows the machine's state
 * from QEMU's events, and at each it locks the domain and syncs a status file. A command that went
 * through libvirt would wait for that, inside the guest's pause. */
#include "engine/qemu/machine-private.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/host/process.h"
#include "engine/qemu/signals.h"

enum {
    MAX_DEVICE_STATE_BYTES = 64 << 20,
    MAX_EXIT_MS = 5000,
    FIRST_DEVICES_SET = 1024, /* libvirt's own count from 0 */
};

static bool check_not_frozen(const void *machine, GError **error)
{
    return machine_check_not_frozen(machine, error);
}

static bool await_answer(Machine *machine, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (qmp_await_checking(machine->monitor, FROZEN_PATIENCE_MS, check_not_frozen, machine, &cause))
        return true;
    /* Its sockets close a moment before it is gone, and the caller is about to ask whether it is.
     */
    if (cause->code == TINE_ERROR_UNAVAILABLE)
        process_await_exit(machine->pidfd, MAX_EXIT_MS);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

static bool command(Machine *machine, const char *name, const char *arguments, GError **error)
{
    qmp_send(machine->monitor, name, arguments, -1);
    return await_answer(machine, error);
}

/* A QEMU that is overdue gets no command but the resume that undoes a pause, or they would pile up
 * until its socket was full. */
static bool catch_up(Machine *machine, GError **error)
{
    return !qmp_is_overdue(machine->monitor) || await_answer(machine, error);
}

bool machine_pause(Machine *machine, GError **error)
{
    if (!catch_up(machine, error))
        return false;
    machine->pause_sent = true;
    return command(machine, "stop", "", error);
}

bool machine_resume(Machine *machine, GError **error)
{
    if (!machine->pause_sent && !catch_up(machine, error))
        return false;
    machine->pause_sent = false;
    return command(machine, "cont", "", error);
}

bool machine_turn_loop(Machine *machine, GError **error)
{
    return command(machine, "query-status", "", error);
}

static GBytes *read_device_state(int fd, GError **error)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_size == 0 || status.st_size > MAX_DEVICE_STATE_BYTES) {
        fail(error, TINE_ERROR_FAILED, "QEMU's device state is missing or too large");
        return NULL;
    }
    g_autofree void *data = g_malloc(status.st_size);
    if (!file_read_at(fd, data, status.st_size, 0)) {
        fail_errno(error, "cannot read QEMU's device state");
        return NULL;
    }
    return g_bytes_new_take(g_steal_pointer(&data), status.st_size);
}

/* Each save has a set of descriptors to itself, since QEMU 7.2 closes the last one's only while its
 * guest runs, and would go on using them. The number is random, for an earlier engine's sake. */
static bool give_devices_file(Machine *machine, int fd, GError **error)
{
    if (!catch_up(machine, error))
        return false;
    g_autofree char *last = g_strdup_printf("\"fdset-id\":%d", machine->devices_set);
    if (machine->devices_set)
        qmp_send(machine->monitor, "remove-fd", last, -1);
    machine->devices_set = g_random_int_range(FIRST_DEVICES_SET, INT32_MAX);
    g_autofree char *next = g_strdup_printf("\"fdset-id\":%d", machine->devices_set);
    qmp_send(machine->monitor, "add-fd", next, fd);
    return await_answer(machine, error);
}

/* It is in memory, so that saving needs nothing of the runtime folder. */
int machine_make_devices_file(Machine *machine, GError **error)
{
    auto_fd int fd = memfd_create("devices", MFD_CLOEXEC);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    /* QEMU takes only a descriptor of the mode that it would have opened. */
    auto_fd int writer = fd >= 0 ? open(path, O_WRONLY | O_CLOEXEC) : -1;
    if (writer < 0) {
        fail_errno(error, "cannot hold the device state");
        return -1;
    }
    return give_devices_file(machine, writer, error) ? g_steal_fd(&fd) : -1;
}

void machine_begin_save(Machine *machine)
{
    /* Despite its name, this needs no Xen. It is the one command that leaves out RAM. */
    g_autofree char *arguments =
        g_strdup_printf("\"filename\":\"/dev/fdset/%d\",\"live\":false", machine->devices_set);
    qmp_send(machine->monitor, "xen-save-devices-state", arguments, -1);
}

GBytes *machine_finish_save(Machine *machine, int fd, GError **error)
{
    return await_answer(machine, error) ? read_device_state(fd, error) : NULL;
}

/* The state must be a whole file. From a socket that runs dry, QEMU 7.2 goes back to its main loop
 * in the middle of a device, and a port that was backed up then breaks its queue. */
static bool load(Machine *machine, GBytes *devices, bool to_run, GError **error)
{
    auto_fd int fd = memfd_create("devices", MFD_CLOEXEC);
    if (fd < 0 || !file_write_at(fd, g_bytes_get_data(devices, NULL), g_bytes_get_size(devices), 0))
        return fail_errno(error, "cannot hold the device state");
    qmp_send(machine->monitor, "getfd", "\"fdname\": \"devices\"", fd);
    /* Resuming a machine that waits for its state makes it run once that has come. */
    return await_answer(machine, error) && (!to_run || machine_resume(machine, error)) &&
           command(machine, "migrate-incoming", "\"uri\": \"fd:devices\"", error);
}

bool machine_load(Machine *machine, GBytes *devices, GError **error)
{
    return load(machine, devices, true, error);
}

/* QEMU loads in one turn of its loop, and finishes in the next. */
bool machine_load_paused(Machine *machine, GBytes *devices, GError **error)
{
    return load(machine, devices, false, error) && machine_turn_loop(machine, error) &&
           machine_turn_loop(machine, error);
}
