/* The machines that an earlier engine left: taking them over, or clearing them away. */
#include "engine/qemu/machine-process.h"

#include <libvirt/libvirt-qemu.h>
#include <signal.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/host/process.h"
#include "engine/qemu/signals.h"

enum {
    MAX_ENDING_MS = 20 * 1000,
    POLL_MS = 20,
};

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

/* Waits until libvirt has reconnected, or has found the process gone. Free with g_free(). */
static char *ask_status(Machine *machine, GError **error)
{
    char *reply = NULL;
    if (virDomainQemuMonitorCommand(machine->domain, "{\"execute\": \"query-status\"}", &reply, 0))
        fail_libvirt(error, "QEMU does not answer");
    return reply;
}

/* Nobody heard QEMU's event, and libvirt logs a reboot as it does a power-off. But only a power-off
 * leaves QEMU's trace of a shutdown request. Any QEMU that traces at all has also traced the memory
 * of its ROMs; for one that does not, stopping is the safer guess. */
MachineEnd machine_read_end(Machine *machine)
{
    g_autofree char *log = machine_read_log(machine);
    if (strstr(log, "qemu_system_shutdown_request reason="))
        return MACHINE_POWERED_OFF;
    if (!strstr(log, "reason=shutdown"))
        return MACHINE_DIED;
    return strstr(log, "qemu_anon_ram_alloc size") ? MACHINE_REBOOTED : MACHINE_POWERED_OFF;
}

static MachineEnd classify_status(const char *status)
{
    if (strstr(status, "\"guest-panicked\""))
        return MACHINE_PANICKED;
    return strstr(status, "\"internal-error\"") ? MACHINE_DIED : MACHINE_RUNNING;
}

/* libvirt would wait for a frozen process, and every other VM for libvirt. */
static void thaw(Machine *machine, pid_t pid)
{
    machine->pid = pid;
    if (!machine_check_not_frozen(machine, NULL) && machine_ask_pid(machine, NULL) == pid)
        kill(pid, SIGCONT);
}

Machine *machine_adopt(Hypervisor *hypervisor, const char *id, pid_t pid, MachineEnd *end,
                       GError **error)
{
    g_autoptr(Machine) machine = machine_new(hypervisor, id);
    g_autoptr(GError) cause = NULL;
    thaw(machine, pid);
    machine->domain = virDomainLookupByName(hypervisor->connection, machine_domain_name(machine));
    g_autofree char *status = machine->domain ? ask_status(machine, &cause) : NULL;

    /* A guest that has shut down is libvirt's to end. */
    if (status && !strstr(status, "\"shutdown\"") && machine_take_hold(machine, pid, &cause)) {
        *end = classify_status(status);
    } else if (!machine->domain || await_inactive(machine)) {
        *end = machine_read_end(machine);
    } else {
        *end = MACHINE_RUNNING;
        fail(error, TINE_ERROR_FAILED, "%s", cause ? cause->message : "its QEMU does not end");
        return NULL;
    }
    if (*end == MACHINE_RUNNING)
        return g_steal_pointer(&machine);
    machine_kill(machine);
    return NULL;
}

/* libvirt would keep for ever a domain whose process it had yet to learn of. */
static void remove_status(const Machine *machine)
{
    const char *suffixes[] = {"xml", "pid"};
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        g_autofree char *path =
            g_strdup_printf("%s/libvirt/run/qemu/%s.%s", machine->hypervisor->runtime->directory,
                            machine_domain_name(machine), suffixes[i]);
        unlink(path);
    }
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
