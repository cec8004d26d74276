#include "images/import/adapt.h"

#include <elf.h>

#include "cow-store/base/file.h"
#include "images/formats/initramfs.h"

#define INIT "/sbin/init"
#define UNITS "/etc/systemd/system/"
#define DISABLED_MOUNT "# Tine's disk has one file system: "

static bool has(Rootfs *rootfs, const char *path)
{
    return rootfs_find(rootfs, path, true) != NULL;
}

static bool put_text(Rootfs *rootfs, const char *path, const char *text, GError **error)
{
    return rootfs_make_file(rootfs, path, text, strlen(text), error) ||
           fail_context(error, "cannot add %s", path);
}

/* A tarball or a disk does not name its architecture, so this reads the ELF header of its shell. */
static bool check_architecture(Rootfs *rootfs, GError **error)
{
    const Inode *program = rootfs_find(rootfs, "/bin/sh", true) ?: rootfs_find(rootfs, INIT, true);
    Elf32_Ehdr header;
    if (!program || program->size_bytes < sizeof header ||
        !file_read_at(rootfs_spool_fd(rootfs), &header, sizeof header, program->spool_offset) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return true;
    return header.e_machine == EM_X86_64 || header.e_machine == EM_386 ||
           fail(error, TINE_ERROR_UNSUPPORTED,
                "its programs are for another architecture, and Tine runs only linux/amd64");
}

/* The agent mounts on the first four, and follows no link to them. */
static bool make_folders(Rootfs *rootfs, GError **error)
{
    static const struct {
        const char *path;
        mode_t mode;
        bool may_be_link;
    } folders[] = {
        {"/dev", 0755, false}, {"/proc", 0555, false}, {"/run", 0755, false}, {"/sys", 0555, false},
        {"/etc", 0755, true},  {"/root", 0700, true},  {"/tmp", 01777, true},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++) {
        const Inode *inode = rootfs_find(rootfs, folders[i].path, false);
        bool fits = inode && (inode->children || (inode->target && folders[i].may_be_link));
        if (!fits && !rootfs_make(rootfs, folders[i].path, S_IFDIR | folders[i].mode, error))
            return false;
    }
    return true;
}

static bool adapt_names(Rootfs *rootfs, GError **error)
{
    g_autofree char *hosts = rootfs_read_text(rootfs, "/etc/hosts");
    g_autofree char *completed =
        g_strconcat("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n", hosts, NULL);
    return put_text(rootfs, "/etc/resolv.conf", "nameserver 10.0.2.3\n", error) &&
           ((hosts && strstr(hosts, "localhost")) ||
            put_text(rootfs, "/etc/hosts", completed, error));
}

/* Whether a line of fstab needs a device, which an init would wait for. */
static bool needs_device(const char *line)
{
    return g_regex_match_simple(
        "^\\s*((/dev/(?!shm|pts)|(PART)?(UUID|LABEL)=|ID=)|[^#\\s]\\S*\\s+(/\\s|\\S+\\s+swap\\b))",
        line, G_REGEX_RAW, 0);
}

static bool adapt_fstab(Rootfs *rootfs, GError **error)
{
    g_autofree char *old = rootfs_read_text(rootfs, "/etc/fstab");
    if (!old)
        return true;
    g_auto(GStrv) lines = g_strsplit(old, "\n", -1);
    g_autoptr(GString) text = g_string_new(NULL);
    for (char **line = lines; *line; line++)
        g_string_append_printf(text, "%s%s%s", needs_device(*line) ? DISABLED_MOUNT : "", *line,
                               line[1] ? "\n" : "");
    return g_str_equal(text->str, old) || put_text(rootfs, "/etc/fstab", text->str, error);
}

static bool mask_unit(Rootfs *rootfs, const char *unit, GError **error)
{
    g_autofree char *path = g_strconcat(UNITS, unit, NULL);
    return rootfs_make_symlink(rootfs, path, "/dev/null", error) ||
           fail_context(error, "cannot add %s", path);
}

static bool adapt_systemd(Rootfs *rootfs, GError **error)
{
    /* The agent looks after the network and the clock. */
    static const char *const masked[] = {
        "NetworkManager-wait-online.service",
        "NetworkManager.service",
        "networking.service",
        "systemd-networkd-wait-online.service",
        "systemd-networkd.service",
        "systemd-networkd.socket",
        "systemd-timesyncd.service",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(masked); i++)
        if (!mask_unit(rootfs, masked[i], error))
            return false;
    /* Without udev, the console's device never appears to systemd. */
    bool has_udev = has(rootfs, "/bin/udevadm") || has(rootfs, "/usr/bin/udevadm");
    rootfs_begin_layer(rootfs);
    return (has_udev || mask_unit(rootfs, "serial-getty@ttyS0.service", error)) &&
           rootfs_hide(rootfs, "/.dockerenv", false, error) &&
           put_text(rootfs, "/etc/machine-id", "", error) &&
           put_text(rootfs, UNITS "service.d/no-watchdog.conf",
                    "# To a watchdog, a resume looks like a long hang.\n[Service]\nWatchdogSec=0\n",
                    error);
}

static bool is_systemd(Rootfs *rootfs, const char *path)
{
    const Inode *program = rootfs_find(rootfs, path, true);
    return program && (program == rootfs_find(rootfs, "/lib/systemd/systemd", true) ||
                       program == rootfs_find(rootfs, "/usr/lib/systemd/systemd", true));
}

static void words_clear(char **words, size_t *count)
{
    while (*count > 0)
        g_free(words[--*count]);
}

/* If the image's ENTRYPOINT or CMD is systemd, that becomes its init, and is not run a second time
 * as a command. */
static bool promote_systemd(Rootfs *rootfs, Record__Config *config, GError **error)
{
    const char *program = config->n_entrypoint ? config->entrypoint[0]
                          : config->n_command  ? config->command[0]
                                               : "";
    if (*program != '/' || !is_systemd(rootfs, program))
        return true;
    const char *systemd =
        has(rootfs, "/lib/systemd/systemd") ? "/lib/systemd/systemd" : "/usr/lib/systemd/systemd";
    words_clear(config->entrypoint, &config->n_entrypoint);
    words_clear(config->command, &config->n_command);
    return is_systemd(rootfs, INIT) || rootfs_make_symlink(rootfs, INIT, systemd, error);
}

bool rootfs_adapt(Rootfs *rootfs, Record__Boot *boot, GError **error)
{
    if (!check_architecture(rootfs, error) || !make_folders(rootfs, error) ||
        !adapt_names(rootfs, error) || !adapt_fstab(rootfs, error) ||
        (boot->config && !promote_systemd(rootfs, boot->config, error)) ||
        (is_systemd(rootfs, INIT) && !adapt_systemd(rootfs, error)) ||
        (has(rootfs, "/etc/cloud") &&
         !put_text(rootfs, "/etc/cloud/cloud-init.disabled", "", error)))
        return false;
    /* Any other init in a container image is busybox's, say, which nobody has set up. */
    bool skips_init = boot->config && has(rootfs, INIT) && !is_systemd(rootfs, INIT);
    boot->command_line =
        g_strconcat(IMAGE_KERNEL_COMMAND_LINE, skips_init ? " init=none" : "", NULL);
    return true;
}
