/* Starting, finding and ending QEMU processes. */
#include "engine/qemu/machine-private.h"

#include <fcntl.h>
#include <libvirt/libvirt-qemu.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "cow-store/base/unix-socket.h"
#include "engine/host/disk-service.h"
#include "engine/host/process.h"
#include "engine/qemu/domain-xml.h"

/* Before the id, in the names of the domain and of the folder. */
#define PREFIX "tine-"
#define LOG_DIRECTORY "libvirt/log/qemu"

enum {
    MAX_ENDING_MS = 20 * 1000,
    POLL_MS = 20,
    /* A pause waits for the disk, which may wait 30 s for its server. */
    MONITOR_TIMEOUT_MS = 120 * 1000,
};

static Machine *machine_new(Hypervisor *hypervisor, const char *id)
{
    Machine *machine = g_new(Machine, 1);
    *machine = (Machine){
        .hypervisor = hypervisor,
        .id = g_strdup(id),
        .directory = g_strdup_printf("%s/" PREFIX "%s", hypervisor->runtime->directory, id),
        .pidfd = -1,
    };
    return machine;
}

void machine_free(Machine *machine)
{
    g_clear_pointer(&machine->observer, observer_free);
    g_clear_pointer(&machine->monitor, qmp_free);
    g_clear_pointer(&machine->domain, virDomainFree);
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

static const char *domain_name(const Machine *machine)
{
    return strrchr(machine->directory, '/') + 1;
}

char *machine_path(const Machine *machine, const char *name)
{
    return g_build_filename(machine->directory, name, NULL);
}

/* QEMU's user could have put a link in the socket's place, to borrow the engine's rights. */
int machine_connect(Machine *machine, const char *socket_name, GError **error)
{
    g_autofree char *path = machine_path(machine, socket_name);
    auto_fd int node = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (node < 0 || fstat(node, &status) < 0) {
        fail_errno(error, "cannot open %s", path);
        return -1;
    }
    if (!S_ISSOCK(status.st_mode) || status.st_nlink != 1) {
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

/* libvirt's API does not give the process id, but QEMU itself listens on the network socket. */
static pid_t ask_pid(Machine *machine, GError **error)
{
    auto_fd int fd = machine_connect(machine, DOMAIN_NETWORK_SOCKET, error);
    struct ucred peer = {0};
    if (fd >= 0 && getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        fail_errno(error, "cannot identify QEMU's process");
    return peer.pid;
}

/* Once the domain is known to be active after this, `pid` cannot have been reused. */
static bool take_hold(Machine *machine, pid_t pid, GError **error)
{
    machine->pid = pid;
    machine->pidfd = process_open(pid);
    if (machine->pidfd < 0)
        return fail_errno(error, "cannot watch QEMU (process %d)", pid);
    int monitor = machine_connect(machine, DOMAIN_MONITOR_SOCKET, error);
    machine->monitor = monitor >= 0 ? qmp_open(monitor, MONITOR_TIMEOUT_MS, error) : NULL;
    machine->observer = machine->monitor ? observer_new(machine->domain, error) : NULL;
    return machine->observer && (virDomainIsActive(machine->domain) == 1 ||
                                 fail(error, TINE_ERROR_UNAVAILABLE, "QEMU has ended"));
}

static bool launch(Machine *machine, const MachineSpec *spec, GError **error)
{
    const Runtime *runtime = machine->hypervisor->runtime;
    /* Sticky: QEMU makes its sockets here, but cannot replace the engine's files. */
    if (!directory_make(machine->directory, 0700, error) ||
        !runtime_share(runtime, machine->directory, 01770, error))
        return false;
    if (spec->kernel && (!put_file(machine, DOMAIN_KERNEL, spec->kernel, error) ||
                         !put_file(machine, DOMAIN_INITRAMFS, spec->initramfs, error)))
        return false;

    g_autofree char *disk_socket = runtime_path(runtime, DISK_SERVICE_SOCKET);
    g_autofree char *xml = domain_xml(&(DomainSpec){
        .name = domain_name(machine),
        .profile = spec->profile,
        .emulator = machine->hypervisor->emulator,
        .directory = machine->directory,
        .disk_socket = disk_socket,
        .export_name = spec->export_name,
        .boot = spec->kernel != NULL,
    });
    machine->domain =
        virDomainCreateXML(machine->hypervisor->connection, xml, VIR_DOMAIN_START_PAUSED);
    if (!machine->domain)
        return fail_libvirt(error, "QEMU did not start");
    remove_file(machine, DOMAIN_KERNEL);
    remove_file(machine, DOMAIN_INITRAMFS);

    pid_t pid = ask_pid(machine, error);
    return pid > 0 && take_hold(machine, pid, error);
}

Machine *machine_launch(Hypervisor *hypervisor, const MachineSpec *spec, GError **error)
{
    g_autofree char *id = id_generate();
    g_autoptr(Machine) machine = machine_new(hypervisor, id);
    if (launch(machine, spec, error))
        return g_steal_pointer(&machine);
    machine_kill(machine);
    return NULL;
}

static char *read_log(Machine *machine)
{
    g_autofree char *path =
        g_strdup_printf("%s/" LOG_DIRECTORY "/%s.log", machine->hypervisor->runtime->directory,
                        domain_name(machine));
    char *log = NULL;
    return g_file_get_contents(path, &log, NULL, NULL) ? log : g_strdup("");
}

/* libvirt ends the process of a guest that it finds shut down, and that takes a moment. */
static bool await_inactive(Machine *machine)
{
    for (int waited_ms = 0; virDomainIsActive(machine->domain) == 1; waited_ms += POLL_MS) {
        if (waited_ms >= MAX_ENDING_MS)
            return false;
        g_usleep(POLL_MS * 1000);
    }
    return true;
}

/* Waits until libvirt has reconnected, or has found the process gone. */
static bool await_libvirt(Machine *machine, GError **error)
{
    g_autofree char *reply = NULL;
    return virDomainQemuMonitorCommand(machine->domain, "{\"execute\": \"query-status\"}", &reply,
                                       0) == 0 ||
           fail_libvirt(error, "QEMU does not answer");
}

Machine *machine_adopt(Hypervisor *hypervisor, const char *id, pid_t pid, MachineEnd *end,
                       GError **error)
{
    g_autoptr(Machine) machine = machine_new(hypervisor, id);
    g_autoptr(GError) cause = NULL;
    *end = MACHINE_RUNNING;
    machine->domain = virDomainLookupByName(hypervisor->connection, domain_name(machine));
    if (machine->domain && await_libvirt(machine, &cause) && take_hold(machine, pid, &cause))
        return g_steal_pointer(&machine);
    if (machine->domain && !await_inactive(machine)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return NULL;
    }

    /* Nobody heard QEMU's event, so a reboot passes for a power-off. */
    g_autofree char *log = read_log(machine);
    *end = strstr(log, "reason=shutdown") ? MACHINE_POWERED_OFF : MACHINE_DIED;
    machine_kill(machine);
    return NULL;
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
    /* virDomainDestroy() polls at 200 ms. libvirt notices a kill by itself, and cleans up. */
    if (machine->pidfd >= 0)
        process_kill(machine->pidfd);
    else if (machine->domain)
        virDomainDestroy(machine->domain);
    path_remove(machine->directory, NULL);
    remove_orphaned_logs(machine->hypervisor->runtime);
}

void machine_sweep(Hypervisor *hypervisor, GHashTable *keep)
{
    g_auto(GStrv) names = directory_list(hypervisor->runtime->directory);
    for (char **name = names; *name; name++) {
        const char *id = g_str_has_prefix(*name, PREFIX) ? *name + strlen(PREFIX) : "";
        if (!id_is_valid(id) || g_hash_table_contains(keep, id))
            continue;
        g_autoptr(Machine) machine = machine_new(hypervisor, id);
        /* One that does not listen yet will fail to, without its folder. Asking twice shows that
         * the number was not reused. */
        pid_t pid = ask_pid(machine, NULL);
        machine->pidfd = pid > 0 ? process_open(pid) : -1;
        if (machine->pidfd >= 0 && ask_pid(machine, NULL) != pid)
            fd_clear(&machine->pidfd);
        machine_kill(machine);
    }
}

char *machine_last_error(Machine *machine)
{
    g_autofree char *log = read_log(machine);
    const char *marker = "qemu-system-x86_64: ";
    const char *last = g_strrstr(log, marker);
    if (!last)
        return NULL;
    last += strlen(marker);
    return g_utf8_make_valid(last, (gssize)strcspn(last, "\n"));
}
