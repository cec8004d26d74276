#include "guest-agent/machine/services.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "guest-agent/core/scope.h"

static const char *const unit_folders[] = {
    "etc/systemd/system",
    "usr/local/lib/systemd/system",
    "usr/lib/systemd/system",
    "lib/systemd/system",
};

static const char *const script_folders[] = {"etc/rcS.d", "etc/rc2.d", "etc/rc3.d", "etc/rc4.d",
                                             "etc/rc5.d"};

/* Units that start no program by themselves, or only one of the system's. */
static const char *const stock_units[] = {
    "*.automount",      "*.mount",   "*.socket",       "*.swap",
    "*.target",         "dbus.*",    "getty*",         "kmod-static-nodes.service",
    "ldconfig.service", "systemd-*", "serial-getty@*",
};

static DIR *folder_open(int parent, const char *path)
{
    return fdopendir(openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

/* The first of the folders that has the unit decides. */
static bool unit_find(int root, const char *unit, bool *is_masked)
{
    for (size_t i = 0; i < LENGTH(unit_folders); i++) {
        char path[PATH_MAX], target[sizeof "/dev/null" + 1] = "";
        snprintf(path, sizeof path, "%s/%s", unit_folders[i], unit);
        if (readlinkat(root, path, target, sizeof target - 1) >= 0 || errno == EINVAL) {
            *is_masked = strcmp(target, "/dev/null") == 0;
            return true;
        }
    }
    return false;
}

static bool unit_starts_service(int root, const char *unit)
{
    for (size_t i = 0; i < LENGTH(stock_units); i++)
        if (fnmatch(stock_units[i], unit, 0) == 0)
            return false;
    bool is_masked;
    return !unit_find(root, unit, &is_masked) || !is_masked;
}

/* A link such as S01name. systemd passes over a script whose name a unit has. */
static bool script_starts_service(int root, const char *link)
{
    char name[NAME_MAX + 1], unit[sizeof name + sizeof ".service"];
    if (sscanf(link, "S%*2[0-9]%255s", name) != 1)
        return false;
    if (fnmatch("*.sh", name, 0) == 0)
        *strrchr(name, '.') = '\0';
    snprintf(unit, sizeof unit, "%s.service", name);
    bool is_masked;
    return !unit_find(root, unit, &is_masked);
}

static bool folder_has_any(int root, int parent, const char *path, bool (*test)(int, const char *))
{
    scoped_directory *folder = folder_open(parent, path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && test(root, entry->d_name))
            return true;
    return false;
}

static bool units_are_enabled(int root, const char *path)
{
    scoped_directory *folder = folder_open(root, path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if ((fnmatch("*.wants", entry->d_name, 0) == 0 ||
             fnmatch("*.requires", entry->d_name, 0) == 0) &&
            folder_has_any(root, dirfd(folder), entry->d_name, unit_starts_service))
            return true;
    return false;
}

bool services_are_enabled(int root)
{
    for (size_t i = 0; i < LENGTH(unit_folders); i++)
        if (units_are_enabled(root, unit_folders[i]))
            return true;
    for (size_t i = 0; i < LENGTH(script_folders); i++)
        if (folder_has_any(root, root, script_folders[i], script_starts_service))
            return true;
    return faccessat(root, "etc/rc.local", X_OK, 0) == 0;
}
