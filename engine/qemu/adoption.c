/* The machines that an earlier engine left: taking them over, or clearing them away. */
#include "engine/qemu/machine-process.h"

#include <libvirt/libvirt-qemu.h>
#include <signal.h>
#include <stdio.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/host/process.h"
#include "engine/qemu/signals.h"

enum {
    MAX_ENDING_MS = 20 * 1000,
    MAX_EXIT_MS = 1000,
    POLL_MS = 20,
};

#define KEPT_SUFFIX ".kept"

/* Those that libvirt made, and would delete. */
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
        if (waited_ms >= MAX_ENDING_MS)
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
        virDomainLookupByName(machine->hypervisor->connection, machine_domain_name(machine));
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

/* Nobody heard QEMU's event, and libvirt logs a reboot as it does a power-off. But only a power-off
 * leaves QEMU's trace of a shutdown request. Any QEMU that traces at all has also traced the memory
 * of its ROMs; for one that does not, stopping is the safer guess. */
static MachineEnd read_end(Machine *machine, bool has_shut_down)
{
    g_autofree char *log = machine_read_log(machine);
    if (strstr(log, "qemu_system_shutdown_request reason="))
        return MACHINE_POWERED_OFF;
    if (!has_shut_down && !strstr(log, "reason=shutdown"))
        return MACHINE_DIED;
    return strstr(log, "qemu_anon_ram_alloc size") ? MACHINE_REBOOTED : MACHINE_POWERED_OFF;
}

MachineEnd machine_read_end(Machine *machine)
{
    return read_end(machine, false);
}

static MachineEnd classify_status(Machine *machine, const char *status)
{
    if (g_str_equal(status, "shutdown"))
        return read_end(machine, true);
    if (g_str_equal(status, "guest-panicked"))
        return MACHINE_PANICKED;
    return g_str_equal(status, "internal-error") ? MACHINE_DIED : MACHINE_RUNNING;
}

/* libvirt would wait for a frozen process, and every other VM for libvirt. */
static void thaw(Machine *machine)
{
    if (!machine_check_not_frozen(machine, NULL) && machine_ask_pid(machine, NULL) == machine->pid)
        kill(machine->pid, SIGCONT);
}

/* libvirt would keep for ever a domain whose process it had yet to learn of. */
static void remove_status(const Machine *machine)
{
    const char *suffixes[] = {"xml", "pid"};
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        g_autofree char *path =
            g_strdup_printf("%s/" STATUS_FOLDER "/%s.%s", machine->hypervisor->runtime->directory,
                            machine_domain_name(machine), suffixes[i]);
        unlink(path);
    }
}

/* It is libvirt that ends the process of a guest which has shut down, so this one must exit by
 * itself. */
static bool do_without_libvirt(Machine *machine, GError **error)
{
    g_autofree char *log = g_strdup_printf("/%s.log", machine_domain_name(machine));
    machine->log_fd = process_open_file(machine->pid, log, NULL);
    remove_status(machine);
    return machine_make_folder(machine, error) &&
           qmp_execute(machine->monitor, "set-action",
                       "\"shutdown\":\"poweroff\",\"panic\":\"shutdown\"", -1, error);
}

/* Of a process that was alive a moment ago. Fails if it still is, and may yet be reached. */
static bool take_over(Machine *machine, MachineEnd *end, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autofree char *status = NULL;
    if (machine_take_hold(machine, machine->pid, &cause) &&
        (machine->domain || do_without_libvirt(machine, &cause)))
        status = qmp_query_text(machine->monitor, "query-status", "status", &cause);

    *end = status ? classify_status(machine, status) : MACHINE_RUNNING;
    if (*end != MACHINE_RUNNING)
        return true;
    if (cause && (machine->pidfd >= 0 ? process_await_exit(machine->pidfd, MAX_EXIT_MS)
                                      : kill(machine->pid, 0) < 0 && errno == ESRCH))
        *end = machine_read_end(machine);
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
        *end = machine_read_end(machine);
    else if (!take_over(machine, end, error))
        return NULL;
    if (*end == MACHINE_RUNNING)
        return g_steal_pointer(&machine);
    machine_kill(machine);
    return NULL;
}

void machine_sweep(Hypervisor *hypervisor, GHashTable *keep)
{
    g_auto(GStrv) names = directory_list(hypervisor->runtime->directory);
    for (char **name = names; *name; name++) {
        bool is_machine = g_str_has_prefix(*name, MACHINE_PREFIX);
        const char *id = is_machine ? *name + strlen(MACHINE_PREFIX) : "";
        if (!id_is_valid(id) || g_hash_table_contains(keep, id))
            continue;
        g_autoptr(Machine) machine = machine_new(hypervisor, id);
        /* One that does not listen yet was still starting, and libvirt ends those. Asking twice
         * shows that the number was not reused. */
        pid_t pid = machine_ask_pid(machine, NULL);
        machine->pidfd = pid > 0 ? process_open(pid) : -1;
        if (machine->pidfd >= 0 && machine_ask_pid(machine, NULL) != pid)
            fd_clear(&machine->pidfd);
        if (machine->pidfd < 0)
            remove_status(machine);
        machine_kill(machine);
    }
}
