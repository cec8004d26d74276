#include "grpc-api/clients/cli/unit.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Not $XDG_RUNTIME_DIR, which cron leaves unset and `su` leaves as it was. */
static char *manager_folder(void)
{
    return geteuid() == 0 ? g_strdup("/run") : g_strdup_printf("/run/user/%u", geteuid());
}

/* The unit makes the link when it first starts. */
static bool unit_serves(const char *folder, const char *home)
{
    g_autofree char *link = g_build_filename(folder, "tine", "home", NULL);
    struct stat ours, theirs;
    return stat(link, &theirs) == 0 && stat(home, &ours) == 0 && ours.st_dev == theirs.st_dev &&
           ours.st_ino == theirs.st_ino;
}

/* That unit needs an engine to suspend the VMs, at a time when systemd starts nothing. */
static bool is_guests_unit(void)
{
    g_autofree char *groups = NULL;
    return g_file_get_contents("/proc/self/cgroup", &groups, NULL, NULL) &&
           strstr(groups, "/tine-guests.service\n");
}

/* Returns whether it succeeded. `unit` may be NULL, and so may `*printed` be. */
static bool systemctl(const char *folder, const char *verb, const char *unit, char **printed)
{
    const char *argv[] = {"systemctl", geteuid() == 0 ? "--system" : "--user", verb, unit, NULL};
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "XDG_RUNTIME_DIR", folder, true);
    int status;
    return g_spawn_sync(NULL, (char **)argv, environment,
                        G_SPAWN_SEARCH_PATH | G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, printed, NULL,
                        &status, NULL) &&
           status == 0;
}

UnitOutcome unit_start(const char *home)
{
    g_autofree char *folder = manager_folder();
    if (!unit_serves(folder, home) || is_guests_unit())
        return UNIT_UNAVAILABLE;
    if (systemctl(folder, "start", "tine.service", NULL))
        return UNIT_STARTED;
    g_autofree char *state = NULL;
    systemctl(folder, "is-system-running", NULL, &state);
    return g_strcmp0(state, "stopping\n") == 0 ? UNIT_STOPPING : UNIT_UNAVAILABLE;
}
