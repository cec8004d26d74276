#include "guest-agent/machine/identity.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

#define MACHINE_ID_FILE "/etc/machine-id"
#define DBUS_ID_FILE "/var/lib/dbus/machine-id"
#define JOURNALS "/var/log/journal/"
/* The address that Debian gives a host's own name. */
#define OWN_ADDRESS "127.0.1.1"

enum {
    MACHINE_ID_LENGTH = 32,
};

static void file_update(const char *path, const char *text)
{
    if (!text_file_write(path, text)) {
        Failure failure;
        failure_from_errno(&failure, "cannot write %s", path);
        failure_log(&failure);
    }
}

static void line_update(const char *path, const char *value)
{
    char line[HOST_NAME_MAX + 2];
    snprintf(line, sizeof line, "%s\n", value);
    file_update(path, line);
}

/* The line that an earlier name got is recognised by its having nothing but one name. */
static bool hosts_line_is_ours(const char *line)
{
    char address[sizeof OWN_ADDRESS + 1];
    char more;
    return sscanf(line, "%10s %*s %c", address, &more) == 1 && strcmp(address, OWN_ADDRESS) == 0;
}

static void hosts_update(const char *name)
{
    scoped_memory char *text = NULL;
    size_t size;
    FILE *updated = allocated(open_memstream(&text, &size));
    scoped_file *hosts = fopen("/etc/hosts", "re");
    scoped_memory char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; hosts && (length = getline(&line, &capacity, hosts)) > 0;)
        if (!hosts_line_is_ours(line))
            fprintf(updated, "%s%s", line, line[length - 1] == '\n' ? "" : "\n");
    if (!hosts)
        fputs("127.0.0.1\tlocalhost\n::1\tlocalhost\n", updated);
    fprintf(updated, OWN_ADDRESS "\t%s\n", name);
    fclose(updated);
    file_update("/etc/hosts", text);
}

bool identity_set_hostname(const char *name, Failure *failure)
{
    for (const char *next = name; *next; next++)
        if (!isalnum((unsigned char)*next) && !strchr("-_.", *next))
            return failure_set(failure, AGENT__CODE__CODE_INVALID, "'%s' is no hostname", name);
    if (sethostname(name, strlen(name)) < 0)
        return failure_from_errno(failure, "cannot set the hostname '%s'", name);
    line_update("/etc/hostname", name);
    hosts_update(name);
    return true;
}

/* journald goes on writing under the old id, and journalctl looks under the new. */
static void journal_alias(const char *id)
{
    char old_id[MACHINE_ID_LENGTH + 1];
    if (!text_file_read(MACHINE_ID_FILE, old_id, sizeof old_id) ||
        strlen(old_id) != MACHINE_ID_LENGTH)
        return;
    char path[sizeof JOURNALS + MACHINE_ID_LENGTH];
    snprintf(path, sizeof path, JOURNALS "%s", old_id);
    scoped_memory char *journal = realpath(path, NULL);
    snprintf(path, sizeof path, JOURNALS "%s", id);
    if (journal && symlink(journal, path) < 0 && errno != EEXIST) {
        Failure failure;
        failure_from_errno(&failure, "cannot make %s", path);
        failure_log(&failure);
    }
}

bool identity_set_machine_id(const char *id, Failure *failure)
{
    if (strlen(id) != MACHINE_ID_LENGTH || strspn(id, "0123456789abcdef") != MACHINE_ID_LENGTH)
        return failure_set(failure, AGENT__CODE__CODE_INVALID, "'%s' is no machine id", id);
    journal_alias(id);
    /* On a first boot, systemd mounts a transient id over the file. */
    umount2(MACHINE_ID_FILE, MNT_DETACH);
    line_update(MACHINE_ID_FILE, id);

    struct stat dbus;
    if (lstat(DBUS_ID_FILE, &dbus) == 0 && S_ISREG(dbus.st_mode))
        line_update(DBUS_ID_FILE, id);
    return true;
}
