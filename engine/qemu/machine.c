/* A Machine is one QEMU process. libvirt starts it as a transient domain and reports its events.
 * For everything else the engine goes to the process directly:
 *
 * - Commands use a QMP monitor of the engine's own. At each change of state libvirt locks the
 *   domain and syncs a status file, and a command sent through libvirt would wait for that while
 *   the guest is paused.
 * - Signals and waits use a pidfd, so a reused process id is never mistaken for QEMU's.
 *
 * QEMU outlives the engine, and the next engine adopts it. If libvirt has lost the domain by then,
 * the machine is "unmanaged": its commands work, but it has no events. */
#include "engine/qemu/machine.h"

#include <fcntl.h>
#include <libvirt/libvirt-qemu.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/host/disk-service.h"
#include "engine/host/home-process.h"
#include "engine/host/process.h"
#include "engine/host/tsc.h"
#include "engine/qemu/events.h"
#include "engine/qemu/qmp.h"
#include "engine/qemu/versions.h"
#include "snapshot/memory/unix-socket.h"

#define LOG_DIRECTORY "libvirt/log/qemu"
#define KEPT_SUFFIX ".kept"

enum {
    /* A pause waits for the disk, which may wait 30 s for its server. */
    MONITOR_TIMEOUT_MS = 120 * 1000,
    QUIT_TIMEOUT_MS = 30 * 1000,
    /* From the closing of QEMU's sockets to its exit. */
    MAX_EXIT_MS = 5000,
    MAX_ADOPTED_EXIT_MS = 1000,
    /* From its exit to libvirt's event. */
    MAX_EVENT_DELAY_MS = 5000,
    /* For libvirt to give up a domain that it cannot reconnect to. */
    MAX_DEACTIVATION_MS = 20 * 1000,
    POLL_MS = 20,

    MAX_DEVICE_STATE_BYTES = 64 << 20,
    /* Ids of QMP fd sets. libvirt numbers its own from 0. */
    INCOMING_SET = 1023,
    FIRST_DEVICES_SET = 1024,
    /* From this version, a migration from a file is given by its path and not its descriptor. */
    QEMU_WITH_FILE_MIGRATION = 9001000,
    /* From this version, a loaded guest's disk is inactive until "cont". A debugger sends none. */
    QEMU_WITH_LATE_ACTIVATION = 10000000,
};

struct Machine {
    Hypervisor *hypervisor;
    const Runtime *runtime;
    char *id;
    char *directory;
    virDomainPtr domain; /* NULL if it is unmanaged */
    int log_fd;          /* of an unmanaged one, or -1 */
    pid_t pid;
    int pidfd;
    Qmp *monitor;
    int devices_set; /* the QMP fd set that the last save wrote to, or 0 */
    bool pause_sent; /* and no resume since */
    MachineEvents *events;
};

static Machine *machine_new(Hypervisor *hypervisor, const char *id)
{
    const Runtime *runtime = hypervisor_runtime(hypervisor);
    Machine *machine = g_new(Machine, 1);
    *machine = (Machine){
        .hypervisor = hypervisor,
        .runtime = runtime,
        .id = g_strdup(id),
        .directory = g_strdup_printf("%s/" MACHINE_PREFIX "%s", runtime->directory, id),
        .log_fd = -1,
        .pidfd = -1,
    };
    return machine;
}

void machine_free(Machine *machine)
{
    g_clear_pointer(&machine->events, machine_events_free);
    g_clear_pointer(&machine->monitor, qmp_free);
    g_clear_pointer(&machine->domain, virDomainFree);
    fd_clear(&machine->log_fd);
    fd_clear(&machine->pidfd);
    g_free(machine->directory);
    g_free(machine->id);
    g_free(machine);
}

const char *machine_id(const Machine *machine)
{
    return machine->id;
}

pid_t machine_pid(const Machine *machine)
{
    return machine->pid;
}

bool machine_is_unmanaged(const Machine *machine)
{
    return machine->domain == NULL;
}

static const char *domain_name(const Machine *machine)
{
    return strrchr(machine->directory, '/') + 1;
}

/* Its folder */

static const char *const sockets[] = {
    DOMAIN_AGENT_SOCKET,   DOMAIN_CONSOLE_SOCKET, DOMAIN_MAPPER_SOCKET,
    DOMAIN_MONITOR_SOCKET, DOMAIN_NETWORK_SOCKET,
};

char *machine_path(const Machine *machine, const char *name)
{
    return g_build_filename(machine->directory, name, NULL);
}

/* Sticky: QEMU makes its sockets here, but cannot replace the engine's files. */
static bool make_folder(Machine *machine, GError **error)
{
    return directory_make(machine->directory, 0700, error) &&
           runtime_share(machine->runtime, machine->directory, 01770, error);
}

/* A socket whose file was deleted is still reachable: the mapper, inside QEMU, keeps it open. */
static int open_socket_file(Machine *machine, const char *name, GError **error)
{
    g_autofree char *path = machine_path(machine, name);
    int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT && machine->pid > 0)
        return process_open_file(machine->pid, path + strlen(machine->runtime->directory), error);
    if (fd < 0)
        fail_errno(error, "cannot open %s", path);
    return fd;
}

bool machine_has_folder(Machine *machine)
{
    for (size_t i = 0; i < G_N_ELEMENTS(sockets); i++) {
        g_autofree char *path = machine_path(machine, sockets[i]);
        if (access(path, F_OK) < 0)
            return false;
    }
    return true;
}

bool machine_is_unreachable(Machine *machine)
{
    for (size_t i = 0; i < G_N_ELEMENTS(sockets); i++) {
        g_autoptr(GError) cause = NULL;
        auto_fd int fd = open_socket_file(machine, sockets[i], &cause);
        if (fd < 0 && cause->code == TINE_ERROR_FILE_MISSING)
            return true;
    }
    return false;
}

/* QEMU's user could replace the socket with a link, to reach another with the engine's rights. */
int machine_connect(Machine *machine, const char *socket_name, GError **error)
{
    g_autofree char *path = machine_path(machine, socket_name);
    auto_fd int node = open_socket_file(machine, socket_name, error);
    struct stat status;
    if (node < 0)
        return -1;
    if (fstat(node, &status) < 0 || !S_ISSOCK(status.st_mode) || status.st_nlink > 1) {
        fail(error, TINE_ERROR_DENIED, "%s is not QEMU's socket", path);
        return -1;
    }
    g_autofree char *checked = g_strdup_printf("/proc/self/fd/%d", node);
    int fd = unix_socket_connect(checked, error);
    if (fd < 0)
        fail_context(error, "cannot reach %s", path);
    return fd;
}

/* Makes a file that QEMU can open with `mode`, and returns it open. */
static int create_file(Machine *machine, const char *name, mode_t mode, GError **error)
{
    g_autofree char *path = machine_path(machine, name);
    unlink(path);
    auto_fd int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || fchown(fd, -1, machine->runtime->user.gid) < 0 || fchmod(fd, mode) < 0) {
        fail_errno(error, "cannot make %s", path);
        return -1;
    }
    return g_steal_fd(&fd);
}

static bool put_file(Machine *machine, const char *name, GBytes *content, GError **error)
{
    auto_fd int fd = create_file(machine, name, 0640, error);
    return fd >= 0 && (file_write(fd, g_bytes_get_data(content, NULL), g_bytes_get_size(content)) ||
                       fail_errno(error, "cannot write the %s to %s", name, machine->directory));
}

static void remove_file(Machine *machine, const char *name)
{
    g_autofree char *path = machine_path(machine, name);
    unlink(path);
}

void machine_reserve_status_space(Machine *machine)
{
    hypervisor_reserve_status_space(machine->directory);
}

/* Starting */

/* QEMU's process id, or 0. libvirt's API does not give it, so ask who listens on a socket. */
static pid_t query_pid(Machine *machine, GError **error)
{
    auto_fd int fd = machine_connect(machine, DOMAIN_NETWORK_SOCKET, error);
    struct ucred peer = {0};
    if (fd >= 0 && getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        fail_errno(error, "cannot identify QEMU's process");
    return peer.pid;
}

/* Opens the pidfd, then the monitor. An answer on the monitor proves that `pid` was not reused. */
static bool connect_to_process(Machine *machine, pid_t pid, GError **error)
{
    machine->pid = pid;
    machine->pidfd = process_open(pid);
    if (machine->pidfd < 0)
        return fail_errno(error, "cannot watch QEMU (process %d)", pid);
    int monitor = machine_connect(machine, DOMAIN_MONITOR_SOCKET, error);
    machine->monitor = monitor >= 0 ? qmp_open(monitor, MONITOR_TIMEOUT_MS, error) : NULL;
    machine->events = machine->monitor ? machine_events_new(machine->domain, error) : NULL;
    return machine->events && (!machine->domain || virDomainIsActive(machine->domain) == 1 ||
                               fail(error, TINE_ERROR_UNAVAILABLE, "QEMU has ended"));
}

static bool launch(Machine *machine, const MachineSpec *spec, GError **error)
{
    const Runtime *runtime = machine->runtime;
    if (!make_folder(machine, error))
        return false;
    if (spec->kernel && (!put_file(machine, DOMAIN_KERNEL, spec->kernel, error) ||
                         !put_file(machine, DOMAIN_INITRAMFS, spec->initramfs, error)))
        return false;
    if (spec->prepare_folder && !spec->prepare_folder(machine, spec->data, error))
        return false;

    g_autofree char *disk_socket = runtime_path(runtime, DISK_SERVICE_SOCKET);
    g_autofree char *xml = domain_xml(&(DomainSpec){
        .name = domain_name(machine),
        .profile = spec->profile,
        .emulator = hypervisor_emulator(machine->hypervisor),
        .directory = machine->directory,
        .disk_socket = disk_socket,
        .export_name = spec->export_name,
        .boot = spec->kernel != NULL,
        .tsc_khz = host_tsc_khz(),
        .mode = spec->mode,
    });
    if (!fault_check("machine.launch", error))
        return false;
    machine->domain = virDomainCreateXML(hypervisor_connection(machine->hypervisor), xml,
                                         VIR_DOMAIN_START_PAUSED);
    if (!machine->domain)
        return fail_libvirt(error, "QEMU did not start");
    fault_point("machine.launched");
    remove_file(machine, DOMAIN_KERNEL);
    remove_file(machine, DOMAIN_INITRAMFS);

    pid_t pid = query_pid(machine, error);
    return pid > 0 && connect_to_process(machine, pid, error);
}

Machine *machine_launch(Hypervisor *hypervisor, const MachineSpec *spec, GError **error)
{
    g_autofree char *id = id_generate();
    g_autoptr(Machine) machine = machine_new(hypervisor, id);
    if (launch(machine, spec, error)) {
        machine_reserve_status_space(machine);
        return g_steal_pointer(&machine);
    }
    hypervisor_explain_no_space(hypervisor, error);
    versions_explain_failure(error);
    machine_kill(machine);
    return NULL;
}

/* Ending */

/* What libvirt and QEMU have logged about it, which may be nothing. */
static char *read_log(Machine *machine)
{
    g_autofree char *path =
        machine->log_fd >= 0 ? g_strdup_printf("/proc/self/fd/%d", machine->log_fd)
                             : g_strdup_printf("%s/" LOG_DIRECTORY "/%s.log",
                                               machine->runtime->directory, domain_name(machine));
    char *log = NULL;
    return g_file_get_contents(path, &log, NULL, NULL) ? log : g_strdup("");
}

char *machine_last_error(Machine *machine)
{
    g_autofree char *log = read_log(machine);
    const char *marker = "qemu-system-x86_64: ";
    const char *last = g_strrstr(log, marker);
    if (!last)
        return NULL;
    last += strlen(marker);
    if (g_str_has_prefix(last, "warning: "))
        return NULL;
    return g_utf8_make_valid(last, (gssize)strcspn(last, "\n"));
}

static MachineEnd read_end(Machine *machine, bool has_shut_down)
{
    g_autofree char *log = read_log(machine);
    return machine_end_from_log(log, has_shut_down);
}

void machine_watch(Machine *machine, MachineEventFunc notify, void *data)
{
    machine_events_watch(machine->events, notify, data);
}

static MachineEnd await_event(Machine *machine, unsigned timeout_ms)
{
    if (!machine->domain && machine_events_await_end(machine->events, 0) == MACHINE_KVM_FAILED)
        return MACHINE_KVM_FAILED;
    if (!machine->domain)
        return process_await_exit(machine->pidfd, (int)timeout_ms) ? MACHINE_DIED : MACHINE_RUNNING;
    bool gone = !process_is_alive(machine->pidfd);
    MachineEnd end =
        machine_events_await_end(machine->events, gone ? MAX_EVENT_DELAY_MS : timeout_ms);
    return gone && end == MACHINE_RUNNING ? MACHINE_DIED : end;
}

MachineEnd machine_await_end(Machine *machine, unsigned timeout_ms)
{
    MachineEnd end = await_event(machine, timeout_ms);
    if (end != MACHINE_DIED)
        return end;
    /* The events may be late, so ask the log. It cannot tell a reboot from a SIGTERM, though. */
    MachineEnd logged = read_end(machine, false);
    return logged == MACHINE_REBOOTED ? MACHINE_DIED : logged;
}

const char *machine_describe_end(MachineEnd end)
{
    switch (end) {
    case MACHINE_POWERED_OFF:
        return "the guest powered off";
    case MACHINE_REBOOTED:
        return "the guest rebooted";
    case MACHINE_PANICKED:
        return "the guest's kernel panicked";
    case MACHINE_KVM_FAILED:
        return "KVM stopped the guest with an internal error";
    default:
        return "QEMU died";
    }
}

/* libvirt writes to a log once more after its machine has gone, which makes the file again. So each
 * kill removes the logs of all machines that are gone. */
static void remove_orphaned_logs(const Runtime *runtime)
{
    g_autofree char *logs = runtime_path(runtime, LOG_DIRECTORY);
    g_auto(GStrv) names = directory_list(logs);
    for (char **name = names; *name; name++) {
        g_autofree char *domain = g_strndup(*name, strcspn(*name, "."));
        g_autofree char *directory = runtime_path(runtime, domain);
        g_autofree char *log = g_build_filename(logs, *name, NULL);
        if (access(directory, F_OK) < 0)
            unlink(log);
    }
}

void machine_kill(Machine *machine)
{
    g_clear_pointer(&machine->events, machine_events_free);
    fault_point("machine.kill");
    /* virDomainDestroy() polls at 200 ms. libvirt notices a kill by itself, and cleans up. */
    if (machine->pidfd >= 0)
        process_kill(machine->pidfd);
    else if (machine->domain)
        virDomainDestroy(machine->domain);
    fault_point("machine.killed");
    path_remove(machine->directory, NULL);
    remove_orphaned_logs(machine->runtime);
}

void machine_set_frozen(const Machine *machine, bool frozen)
{
    pidfd_send_signal(machine->pidfd, frozen ? SIGSTOP : SIGCONT, NULL, 0);
}

void machine_send_kill(const Machine *machine)
{
    pidfd_send_signal(machine->pidfd, SIGKILL, NULL, 0);
}

/* Commands */

bool machine_check_not_frozen(const Machine *machine, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/stat", machine->pid);
    g_autofree char *status = NULL;
    /* The state follows the program's name, which is in brackets. */
    const char *name_end =
        g_file_get_contents(path, &status, NULL, NULL) ? strrchr(status, ')') : NULL;
    if (!name_end || g_ascii_strncasecmp(name_end, ") T", strlen(") T")) != 0)
        return true;
    return fail(error, TINE_ERROR_WRONG_STATE,
                "QEMU does not answer, as a signal or a debugger has stopped it; 'kill -CONT %d' "
                "lets it go on",
                machine->pid);
}

static bool check_not_frozen(const void *machine, GError **error)
{
    return machine_check_not_frozen(machine, error);
}

static json_t *await_result(Machine *machine, GError **error)
{
    g_autoptr(GError) cause = NULL;
    json_t *result =
        qmp_await_checking(machine->monitor, FROZEN_TIMEOUT_MS, check_not_frozen, machine, &cause);
    if (result)
        return result;
    /* QEMU's sockets close just before it exits, and the caller will ask whether it has. */
    if (cause->code == TINE_ERROR_UNAVAILABLE)
        process_await_exit(machine->pidfd, MAX_EXIT_MS);
    g_propagate_error(error, g_steal_pointer(&cause));
    return NULL;
}

static bool await_answer(Machine *machine, GError **error)
{
    json_auto_t *result = await_result(machine, error);
    return result != NULL;
}

static bool command(Machine *machine, const char *name, const char *arguments, GError **error)
{
    qmp_send(machine->monitor, name, arguments, -1);
    return await_answer(machine, error);
}

/* Waits for the answer to a command that timed out. Until it comes, QEMU is sent nothing but the
 * resume that undoes a pause, since commands would otherwise pile up and fill its socket. */
static bool await_overdue_answer(Machine *machine, GError **error)
{
    return !qmp_is_overdue(machine->monitor) || await_answer(machine, error);
}

bool machine_pause(Machine *machine, GError **error)
{
    if (!await_overdue_answer(machine, error))
        return false;
    machine->pause_sent = true;
    return command(machine, "stop", "", error);
}

bool machine_resume(Machine *machine, GError **error)
{
    if (!machine->pause_sent && !await_overdue_answer(machine, error))
        return false;
    machine->pause_sent = false;
    return command(machine, "cont", "", error);
}

bool machine_await_loop_iteration(Machine *machine, GError **error)
{
    qmp_send(machine->monitor, "query-status", "", -1);
    json_auto_t *status = await_result(machine, error);
    return status &&
           (machine_events_check_status(machine->events, status) ||
            fail(error, TINE_ERROR_UNAVAILABLE, "%s", machine_describe_end(MACHINE_KVM_FAILED)));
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

/* Each save gets a new fd set: QEMU 7.2 closes the previous set only while the guest runs, and
 * would otherwise write to it again. The number is random, to differ from those of an earlier
 * engine. */
static bool give_devices_file(Machine *machine, int fd, GError **error)
{
    if (!await_overdue_answer(machine, error))
        return false;
    g_autofree char *last = g_strdup_printf("\"fdset-id\":%d", machine->devices_set);
    if (machine->devices_set)
        qmp_send(machine->monitor, "remove-fd", last, -1);
    machine->devices_set = g_random_int_range(FIRST_DEVICES_SET, INT32_MAX);
    g_autofree char *next = g_strdup_printf("\"fdset-id\":%d", machine->devices_set);
    qmp_send(machine->monitor, "add-fd", next, fd);
    return await_answer(machine, error);
}

/* From an fd set, QEMU takes only a descriptor of the mode that it would have opened. */
static int reopen(int fd, int mode)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    return fd >= 0 ? open(path, mode | O_CLOEXEC) : -1;
}

/* A memfd, so that saving works even if the runtime folder is full or deleted. */
int machine_make_devices_file(Machine *machine, GError **error)
{
    auto_fd int fd = memfd_create("devices", MFD_CLOEXEC);
    auto_fd int writer = reopen(fd, O_WRONLY);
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

/* Sends the file, and returns the arguments with which migrate-incoming reads it. */
static char *give_incoming_file(Machine *machine, int fd)
{
    if (qmp_qemu_version(machine->monitor) < QEMU_WITH_FILE_MIGRATION) {
        qmp_send(machine->monitor, "getfd", "\"fdname\":\"devices\"", fd);
        return g_strdup("\"uri\":\"fd:devices\"");
    }
    g_autofree char *set = g_strdup_printf("\"fdset-id\":%d", INCOMING_SET);
    qmp_send(machine->monitor, "add-fd", set, fd);
    return g_strdup_printf("\"uri\":\"file:/dev/fdset/%d\"", INCOMING_SET);
}

/* The state must be a whole file. From a socket that runs dry, QEMU 7.2 goes back to its main loop
 * in the middle of a device, and a port that was backed up then breaks its queue. */
static bool load(Machine *machine, GBytes *devices, bool to_run, GError **error)
{
    auto_fd int fd = memfd_create("devices", MFD_CLOEXEC);
    auto_fd int reader = reopen(fd, O_RDONLY);
    if (reader < 0 ||
        !file_write_at(fd, g_bytes_get_data(devices, NULL), g_bytes_get_size(devices), 0))
        return fail_errno(error, "cannot hold the device state");
    g_autofree char *source = give_incoming_file(machine, reader);
    /* Resuming a machine that waits for its state makes it run once that has come. */
    return await_answer(machine, error) && (!to_run || machine_resume(machine, error)) &&
           command(machine, "migrate-incoming", source, error);
}

bool machine_load(Machine *machine, GBytes *devices, GError **error)
{
    return load(machine, devices, true, error);
}

/* QEMU loads in one iteration of its main loop, and finishes in the next. */
bool machine_load_paused(Machine *machine, GBytes *devices, GError **error)
{
    return load(machine, devices, false, error) && machine_await_loop_iteration(machine, error) &&
           machine_await_loop_iteration(machine, error) &&
           (qmp_qemu_version(machine->monitor) < QEMU_WITH_LATE_ACTIVATION ||
            command(machine, "blockdev-set-active", "\"active\":true", error));
}

/* Recording and replaying */

/* QEMU is given the reading end of a pipe, set up to raise SIGKILL when the writing end closes. */
int machine_kill_on_close(Machine *machine, GError **error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        fail_errno(error, "cannot make a pipe");
        return -1;
    }
    auto_fd int theirs = ends[0];
    auto_fd int ours = ends[1];
    if (fcntl(theirs, F_SETOWN, machine->pid) < 0 || fcntl(theirs, F_SETSIG, SIGKILL) < 0 ||
        fcntl(theirs, F_SETFL, O_ASYNC) < 0) {
        fail_errno(error, "cannot tie QEMU to the engine");
        return -1;
    }
    return qmp_execute(machine->monitor, "getfd", "\"fdname\": \"tether\"", theirs, error)
               ? g_steal_fd(&ours)
               : -1;
}

int machine_make_log(Machine *machine, bool writable, GError **error)
{
    return create_file(machine, DOMAIN_REPLAY_LOG, writable ? 0660 : 0640, error);
}

bool machine_count_instructions(Machine *machine, unsigned timeout_ms, uint64_t *count,
                                GError **error)
{
    int64_t value;
    if (!qmp_query(machine->monitor, "query-replay", "icount", timeout_ms, &value, error))
        return false;
    *count = value;
    return true;
}

bool machine_is_paused(Machine *machine, unsigned timeout_ms, bool *paused, GError **error)
{
    int64_t running;
    if (!qmp_query(machine->monitor, "query-status", "running", timeout_ms, &running, error))
        return false;
    *paused = !running;
    return true;
}

bool machine_quit(Machine *machine, GError **error)
{
    qmp_send(machine->monitor, "quit", "", -1);
    return process_await_exit(machine->pidfd, QUIT_TIMEOUT_MS) ||
           fail(error, TINE_ERROR_TIMEOUT, "QEMU does not exit");
}

char *machine_qemu_version(Machine *machine)
{
    return version_format(qmp_qemu_version(machine->monitor));
}

/* Adoption */

/* The sockets that libvirt made, and deletes when it gives up a domain. */
static const char *const libvirt_sockets[] = {DOMAIN_AGENT_SOCKET, DOMAIN_CONSOLE_SOCKET};

void machine_protect_from_libvirt(const char *runtime_directory, const char *id, pid_t pid)
{
    process_protect_from_libvirt(pid, true);
    for (size_t i = 0; i < G_N_ELEMENTS(libvirt_sockets); i++) {
        g_autofree char *path = g_strdup_printf("%s/" MACHINE_PREFIX "%s/%s", runtime_directory, id,
                                                libvirt_sockets[i]);
        g_autofree char *kept = g_strconcat(path, KEPT_SUFFIX, NULL);
        if (link(path, kept) < 0 && errno != ENOENT && errno != EEXIST)
            g_message("cannot keep %s from libvirt: %s", path, g_strerror(errno));
    }
}

static void end_protection(Machine *machine)
{
    process_protect_from_libvirt(machine->pid, false);
    for (size_t i = 0; i < G_N_ELEMENTS(libvirt_sockets); i++) {
        g_autofree char *path = machine_path(machine, libvirt_sockets[i]);
        g_autofree char *kept = g_strconcat(path, KEPT_SUFFIX, NULL);
        /* Between two names of one file, a rename succeeds and leaves both. */
        if (rename(kept, path) == 0)
            unlink(kept);
    }
}

static bool await_inactive(Machine *machine)
{
    for (int waited_ms = 0; virDomainIsActive(machine->domain) == 1; waited_ms += POLL_MS) {
        if (waited_ms >= MAX_DEACTIVATION_MS)
            return false;
        g_usleep(POLL_MS * 1000);
    }
    return true;
}

/* Waits until libvirt has reconnected. If it has given up, the machine has no domain. */
static bool find_domain(Machine *machine, GError **error)
{
    g_autofree char *reply = NULL;
    g_autoptr(GError) cause = NULL;
    machine->domain =
        virDomainLookupByName(hypervisor_connection(machine->hypervisor), domain_name(machine));
    if (!machine->domain ||
        !virDomainQemuMonitorCommand(machine->domain, "{\"execute\": \"query-status\"}", &reply, 0))
        return true;
    fail_libvirt(&cause, "QEMU does not answer");
    if (!await_inactive(machine)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    g_clear_pointer(&machine->domain, virDomainFree);
    return true;
}

static MachineEnd classify_status(Machine *machine, const char *status)
{
    if (g_str_equal(status, "shutdown"))
        return read_end(machine, true);
    if (g_str_equal(status, "guest-panicked"))
        return MACHINE_PANICKED;
    return g_str_equal(status, "internal-error") ? MACHINE_KVM_FAILED : MACHINE_RUNNING;
}

/* libvirt would wait for ever for a stopped process, which would hold up every other VM. */
static void thaw(Machine *machine)
{
    if (!machine_check_not_frozen(machine, NULL) && query_pid(machine, NULL) == machine->pid)
        kill(machine->pid, SIGCONT);
}

/* If a status file was written before QEMU started, libvirt would keep its domain for ever. */
static void remove_status(const Machine *machine)
{
    const char *suffixes[] = {"xml", "pid"};
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        g_autofree char *path =
            g_strdup_printf("%s/" STATUS_FOLDER "/%s.%s", machine->runtime->directory,
                            domain_name(machine), suffixes[i]);
        unlink(path);
    }
}

/* Normally libvirt ends QEMU after its guest shuts down. Without libvirt, QEMU must exit itself. */
static bool make_unmanaged(Machine *machine, GError **error)
{
    g_autofree char *log = g_strdup_printf("/%s.log", domain_name(machine));
    machine->log_fd = process_open_file(machine->pid, log, NULL);
    remove_status(machine);
    return make_folder(machine, error) &&
           qmp_execute(machine->monitor, "set-action",
                       "\"shutdown\":\"poweroff\",\"panic\":\"shutdown\"", -1, error);
}

/* Connects to a process that was alive a moment ago, and sets `*end`. Fails only if the process is
 * still alive and a later attempt might reach it. */
static bool take_over(Machine *machine, MachineEnd *end, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autofree char *status = NULL;
    if (connect_to_process(machine, machine->pid, &cause) &&
        (machine->domain || make_unmanaged(machine, &cause)))
        status = qmp_query_text(machine->monitor, "query-status", "status", &cause);

    *end = status ? classify_status(machine, status) : MACHINE_RUNNING;
    if (*end != MACHINE_RUNNING)
        return true;
    if (cause && (machine->pidfd >= 0 ? process_await_exit(machine->pidfd, MAX_ADOPTED_EXIT_MS)
                                      : kill(machine->pid, 0) < 0 && errno == ESRCH))
        *end = read_end(machine, false);
    else if (machine->pidfd >= 0 && machine_is_unreachable(machine))
        *end = MACHINE_UNREACHABLE;
    else if (cause)
        return fail(error, TINE_ERROR_FAILED, "%s", cause->message);
    return true;
}

Machine *machine_adopt(Hypervisor *hypervisor, const char *id, pid_t pid, bool survives,
                       MachineEnd *end, GError **error)
{
    g_autoptr(Machine) machine = machine_new(hypervisor, id);
    machine->pid = pid;
    *end = MACHINE_RUNNING;
    thaw(machine);
    if (!find_domain(machine, error))
        return NULL;
    end_protection(machine);

    if (!machine->domain && !survives)
        *end = read_end(machine, false);
    else if (!take_over(machine, end, error))
        return NULL;
    if (*end == MACHINE_RUNNING)
        return g_steal_pointer(&machine);
    machine_kill(machine);
    return NULL;
}

void machine_sweep(Hypervisor *hypervisor, GHashTable *keep)
{
    g_auto(GStrv) names = directory_list(hypervisor_runtime(hypervisor)->directory);
    for (char **name = names; *name; name++) {
        bool is_machine = g_str_has_prefix(*name, MACHINE_PREFIX);
        const char *id = is_machine ? *name + strlen(MACHINE_PREFIX) : "";
        if (!id_is_valid(id) || g_hash_table_contains(keep, id))
            continue;
        g_autoptr(Machine) machine = machine_new(hypervisor, id);
        /* A QEMU that does not listen yet was still starting, and libvirt ends it. Asking twice
         * shows that the process id was not reused. */
        pid_t pid = query_pid(machine, NULL);
        machine->pidfd = pid > 0 ? process_open(pid) : -1;
        /* One that was left frozen accepts no connection, and has no room for a second. */
        machine_set_frozen(machine, false);
        if (machine->pidfd >= 0 && query_pid(machine, NULL) != pid)
            fd_clear(&machine->pidfd);
        if (machine->pidfd < 0)
            remove_status(machine);
        machine_kill(machine);
    }
}
