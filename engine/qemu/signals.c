#include "engine/qemu/signals.h"

#include <signal.h>
#include <sys/pidfd.h>

#include "engine/qemu/machine-private.h"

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

void machine_cut_power(const Machine *machine)
{
    pidfd_send_signal(machine->pidfd, SIGKILL, NULL, 0);
}
