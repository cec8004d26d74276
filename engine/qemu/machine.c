/* Starting and ending QEMU processes. */
#include "engine/qemu/machine-process.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "snapshot/memory/unix-socket.h"
#include "engine/host/disk-service.h"
#include "engine/host/process.h"
#include "engine/host/tsc.h"
#include "engine/qemu/spare.h"

#define LOG_DIRECTORY "libvirt/log/qemu"

enum {
    /* A pause waits for the disk, which may wait 30 s for its server. */
    MONITOR_TIMEOUT_MS = 120 * 1000,
};

Machine *machine_new(Hypervisor *hypervisor, const char *id)
{
    Machine *machine = g_new(Machine, 1);
    *machine = (Machine){
        .hypervisor = hypervisor,
        .id = g_strdup(id),
        .directory = g_strdup_printf("%s/" MACHINE_PREFIX "%s", hypervisor->runtime->directory, id),
        .log_fd = -1,
        .pidfd = -1,
    };
    return machine;
}

void machine_free(Machine *machine)
{
    g_clear_pointer(&machine->observer, observer_free);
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

const char *machine_domain_name(const Machine *machine)
{
    return strrchr(machine->directory, '/') + 1;
}

char *machine_path(const Machine *machine, const char *name)
{
    return g_build_filename(machine->directory, name, NULL);
}

static const char *const sockets[] = {
    DOMAIN_AGENT_SOCKET,   DOMAIN_CONSOLE_SOCKET, DOMAIN_MAPPER_SOCKET,
    DOMAIN_MONITOR_SOCKET, DOMAIN_NETWORK_SOCKET,
};

/* The mapper holds the file of each socket open, for when it has been deleted. */
static int open_socket_file(Machine *machine, const char *name, GError **error)
{
    g_autofree char *path = machine_path(machine, name);
    int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT && machine->pid > 0)
        return process_open_file(machine->pid,
                                 path + strlen(machine->hypervisor->runtime->directory), error);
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

bool machine_is_unmanaged(const Machine *machine)
{
    return machine->domain == NULL;
}

/* QEMU's user could have put a link in the socket's place, to borrow the engine's rights. */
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

int machine_create_file(Machine *machine, const char *name, mode_t mode, GError **error)
{
    g_autofree char *path = machine_path(machine, name);
    unlink(path);
    auto_fd int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || fchown(fd, -1, machine->hypervisor->runtime->user.gid) < 0 ||
        fchmod(fd, mode) < 0) {
        fail_errno(error, "cannot make %s", path);
        return -1;
    }
    return g_steal_fd(&fd);
}

static bool put_file(Machine *machine, const char *name, GBytes *content, GError **error)
{
    auto_fd int fd = machine_create_file(machine, name, 0640, error);
    return fd >= 0 && (file_write(fd, g_bytes_get_data(content, NULL), g_bytes_get_size(content)) ||
                       fail_errno(error, "cannot write the %s to %s", name, machine->directory));
}

static void remove_file(Machine *machine, const char *name)
{
    g_autofree char *path = machine_path(machine, name);
    unlink(path);
}

/* libvirt's API does not give it, but QEMU itself listens on the network socket. */
pid_t machine_ask_pid(Machine *machine, GError **error)
{
    auto_fd int fd = machine_connect(machine, DOMAIN_NETWORK_SOCKET, error);
    struct ucred peer = {0};
    if (fd >= 0 && getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        fail_errno(error, "cannot identify QEMU's process");
    return peer.pid;
}

/* Once QEMU has answered after this, `pid` cannot have been reused. */
bool machine_take_hold(Machine *machine, pid_t pid, GError **error)
{
    machine->pid = pid;
    machine->pidfd = process_open(pid);
    if (machine->pidfd < 0)
        return fail_errno(error, "cannot watch QEMU (process %d)", pid);
    int monitor = machine_connect(machine, DOMAIN_MONITOR_SOCKET, error);
    machine->monitor = monitor >= 0 ? qmp_open(monitor, MONITOR_TIMEOUT_MS, error) : NULL;
    machine->observer = machine->monitor ? observer_new(machine->domain, error) : NULL;
    return machine->observer && (!machine->domain || virDomainIsActive(machine->domain) == 1 ||
                                 fail(error, TINE_ERROR_UNAVAILABLE, "QEMU has ended"));
}

/* Sticky: QEMU makes its sockets here, but cannot replace the engine's files. */
bool machine_make_folder(Machine *machine, GError **error)
{
    return directory_make(machine->directory, 0700, error) &&
           runtime_share(machine->hypervisor->runtime, machine->directory, 01770, error);
}

static bool launch(Machine *machine, const MachineSpec *spec, GError **error)
{
    const Runtime *runtime = machine->hypervisor->runtime;
    if (!machine_make_folder(machine, error))
        return false;
    if (spec->kernel && (!put_file(machine, DOMAIN_KERNEL, spec->kernel, error) ||
                         !put_file(machine, DOMAIN_INITRAMFS, spec->initramfs, error)))
        return false;
    if (spec->furnish && !spec->furnish(machine, spec->data, error))
        return false;

    g_autofree char *disk_socket = runtime_path(runtime, DISK_SERVICE_SOCKET);
    g_autofree char *xml = domain_xml(&(DomainSpec){
        .name = machine_domain_name(machine),
        .profile = spec->profile,
        .emulator = machine->hypervisor->emulator,
        .directory = machine->directory,
        .disk_socket = disk_socket,
        .export_name = spec->export_name,
        .boot = spec->kernel != NULL,
        .tsc_khz = host_tsc_khz(),
        .mode = spec->mode,
        .adapts_pace = spec->adapts_pace,
    });
    if (!fault_check("machine.launch", error))
        return false;
    machine->domain =
        virDomainCreateXML(machine->hypervisor->connection, xml, VIR_DOMAIN_START_PAUSED);
    if (!machine->domain)
        return fail_libvirt(error, "QEMU did not start");
    fault_point("machine.launched");
    remove_file(machine, DOMAIN_KERNEL);
    remove_file(machine, DOMAIN_INITRAMFS);

    pid_t pid = machine_ask_pid(machine, error);
    return pid > 0 && machine_take_hold(machine, pid, error);
}

Machine *machine_launch(Hypervisor *hypervisor, const MachineSpec *spec, GError **error)
{
    g_autofree char *id = id_generate();
    g_autoptr(Machine) machine = machine_new(hypervisor, id);
    if (launch(machine, spec, error)) {
        spare_keep(machine);
        return g_steal_pointer(&machine);
    }
    spare_explain(hypervisor->runtime, error);
    machine_kill(machine);
    return NULL;
}

char *machine_read_log(Machine *machine)
{
    g_autofree char *path = machine->log_fd >= 0
                                ? g_strdup_printf("/proc/self/fd/%d", machine->log_fd)
                                : g_strdup_printf("%s/" LOG_DIRECTORY "/%s.log",
                                                  machine->hypervisor->runtime->directory,
                                                  machine_domain_name(machine));
    char *log = NULL;
    return g_file_get_contents(path, &log, NULL, NULL) ? log : g_strdup("");
}

/* libvirt writes to a log once more after its machine has gone, so each kill takes all it finds. */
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
    g_clear_pointer(&machine->observer, observer_free);
    fault_point("machine.kill");
    /* virDomainDestroy() polls at 200 ms. libvirt notices a kill by itself, and cleans up. */
    if (machine->pidfd >= 0)
        process_kill(machine->pidfd);
    else if (machine->domain)
        virDomainDestroy(machine->domain);
    fault_point("machine.killed");
    path_remove(machine->directory, NULL);
    remove_orphaned_logs(machine->hypervisor->runtime);
}

char *machine_last_error(Machine *machine)
{
    g_autofree char *log = machine_read_log(machine);
    const char *marker = "qemu-system-x86_64: ";
    const char *last = g_strrstr(log, marker);
    if (!last)
        return NULL;
    last += strlen(marker);
    return g_utf8_make_valid(last, (gssize)strcspn(last, "\n"));
}
