#include "engine/qemu/stepping.h"

#include <fcntl.h>
#include <signal.h>

#include "cow-store/base/scope.h"
#include "engine/host/process.h"
#include "engine/qemu/machine-private.h"

enum {
    QUIT_TIMEOUT_MS = 30 * 1000
};

/* QEMU holds the reading end of a pipe, whose signal for the loss of its writer is SIGKILL. */
int machine_tether(Machine *machine, GError **error)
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
    return machine_create_file(machine, DOMAIN_REPLAY_LOG, writable ? 0660 : 0640, error);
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
    unsigned long version = 0;
    virConnectGetVersion(machine->hypervisor->connection, &version);
    return g_strdup_printf("%lu.%lu.%lu", version / 1000000, version / 1000 % 1000, version % 1000);
}
