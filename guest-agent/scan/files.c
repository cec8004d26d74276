/* No file on the disk is read here, since that is slow in an emulated guest. The host has the disk,
 * so it is told only where each file lies. */
#include "guest-agent/scan/files.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/magic.h>
#include <mntent.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/files/info.h"
#include "guest-agent/files/walk.h"
#include "guest-agent/scan/findings.h"

/* linux/fs.h has it too, but clashes with sys/mount.h. */
#define GET_EXTENTS _IOWR('f', 11, struct fiemap)

enum {
    /* An extent with any other flag does not lie on the disk as it reads. */
    PLAIN_FLAGS = FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_MERGED | FIEMAP_EXTENT_UNWRITTEN,
    FEW_EXTENTS = 16,
    CHUNK_BYTES = 64 * 1024,
};

/* NULL unless all of them are plain. Free with free(). */
static struct fiemap *load_extents(int fd)
{
    for (uint32_t room = FEW_EXTENTS;; room *= 8) {
        struct fiemap *map = allocated(malloc(sizeof *map + room * sizeof *map->fm_extents));
        *map = (struct fiemap){.fm_length = FIEMAP_MAX_OFFSET, .fm_extent_count = room};
        bool plain = ioctl(fd, GET_EXTENTS, map) == 0;
        for (uint32_t i = 0; plain && i < map->fm_mapped_extents; i++)
            plain = (map->fm_extents[i].fe_flags & ~(uint32_t)PLAIN_FLAGS) == 0;
        if (plain && map->fm_mapped_extents < room)
            return map;
        free(map);
        if (!plain)
            return NULL;
    }
}

static void report_extents(const struct fiemap *map)
{
    Scan__Extent extent = SCAN__EXTENT__INIT;
    Scan__Finding finding = SCAN__FINDING__INIT;
    finding.kind_case = SCAN__FINDING__KIND_EXTENT;
    finding.extent = &extent;
    for (uint32_t i = 0; i < map->fm_mapped_extents; i++) {
        const struct fiemap_extent *each = &map->fm_extents[i];
        extent.offset = each->fe_logical;
        extent.disk_offset = each->fe_physical;
        extent.size_bytes = each->fe_length;
        if (!(each->fe_flags & FIEMAP_EXTENT_UNWRITTEN))
            finding_write(&finding);
    }
}

static bool report_data(int fd, const WalkEntry *entry, Failure *failure)
{
    static uint8_t chunk[CHUNK_BYTES];
    Scan__Finding finding = SCAN__FINDING__INIT;
    finding.kind_case = SCAN__FINDING__KIND_DATA;
    for (off_t done = 0; done < entry->status.st_size; done += (off_t)finding.data.len) {
        ssize_t size = read(fd, chunk, sizeof chunk);
        if (size <= 0)
            return size == 0 || path_fail(failure, "read", entry->path);
        finding.data = (ProtobufCBinaryData){(size_t)size, chunk};
        finding_write(&finding);
    }
    return true;
}

/* The device whose extents the host can follow, or 0. */
static dev_t find_disk_device(void)
{
    struct stat root;
    struct statfs system;
    bool is_ext4 = statfs("/", &system) == 0 && system.f_type == EXT4_SUPER_MAGIC;
    return is_ext4 && stat("/", &root) == 0 ? root.st_dev : 0;
}

static bool report_content(const WalkEntry *entry, dev_t disk_device, Failure *failure)
{
    if (!S_ISREG(entry->status.st_mode) || entry->status.st_size == 0)
        return true;
    scoped_fd fd = openat(entry->parent, entry->name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return path_fail(failure, "read", entry->path);
    scoped_memory struct fiemap *map =
        entry->status.st_dev == disk_device ? load_extents(fd) : NULL;
    if (!map)
        return report_data(fd, entry, failure);
    report_extents(map);
    return true;
}

/* These calls have no form that takes a folder's descriptor, and the appliance has no /proc. */
static bool report_attributes(const WalkEntry *entry, Failure *failure)
{
    static char names[XATTR_LIST_MAX];
    static uint8_t value[XATTR_SIZE_MAX];
    /* The status is the target's where a symlink is followed. */
    bool is_link = S_ISLNK(entry->status.st_mode);
    ssize_t (*list)(const char *, char *, size_t) = is_link ? llistxattr : listxattr;
    /* Asking for the size first spares the kernel a large buffer for nearly every file. */
    ssize_t size = fchdir(entry->parent) < 0 ? -1 : list(entry->name, NULL, 0);
    if (size > 0)
        size = list(entry->name, names, sizeof names);
    if (size < 0)
        return errno == ENOTSUP || errno == ENOENT ||
               path_fail(failure, "list the attributes of", entry->path);
    Scan__Attribute attribute = SCAN__ATTRIBUTE__INIT;
    Scan__Finding finding = SCAN__FINDING__INIT;
    finding.kind_case = SCAN__FINDING__KIND_ATTRIBUTE;
    finding.attribute = &attribute;
    for (const char *name = names; name < names + size; name += strlen(name) + 1) {
        /* One that the kernel finds malformed is listed, but has no value to give. */
        ssize_t length = (is_link ? lgetxattr : getxattr)(entry->name, name, value, sizeof value);
        attribute.name = path_from_text(name);
        attribute.value = (ProtobufCBinaryData){length < 0 ? 0 : (size_t)length, value};
        finding_write(&finding);
    }
    return true;
}

static void report_device(const struct stat *status)
{
    Scan__Device device = SCAN__DEVICE__INIT;
    device.block = S_ISBLK(status->st_mode);
    device.major = major(status->st_rdev);
    device.minor = minor(status->st_rdev);
    Scan__Finding finding = SCAN__FINDING__INIT;
    finding.kind_case = SCAN__FINDING__KIND_DEVICE;
    finding.device = &device;
    finding_write(&finding);
}

static void report_info(const WalkEntry *entry, Scan__Finding__KindCase kind)
{
    static Info info;
    info_fill(&info, entry->parent, entry->name, &entry->status, entry->path);
    Scan__Finding finding = SCAN__FINDING__INIT;
    finding.kind_case = kind;
    finding.file = &info.message;
    finding_write(&finding);
}

typedef struct {
    const SurveyOptions *options;
    dev_t disk_device;
} Walk;

static bool report_entry(const WalkEntry *entry, void *data, Failure *failure)
{
    const Walk *own = data;
    report_info(entry, SCAN__FINDING__KIND_FILE);
    if (S_ISBLK(entry->status.st_mode) || S_ISCHR(entry->status.st_mode))
        report_device(&entry->status);
    if (!report_attributes(entry, failure) || !report_content(entry, own->disk_device, failure))
        return false;
    if (!own->options->on_git_name || strncmp(entry->name, ".git", strlen(".git")) != 0)
        return true;
    scoped_memory char *path = allocated(strndup((const char *)entry->path.data, entry->path.len));
    return own->options->on_git_name(path, failure);
}

bool survey_git_file(const char *path, const char *name, Failure *failure)
{
    WalkEntry entry = {.parent = AT_FDCWD, .name = path, .path = path_from_text(name)};
    if (stat(path, &entry.status) < 0 || !S_ISREG(entry.status.st_mode))
        return true;
    report_info(&entry, SCAN__FINDING__KIND_GIT_FILE);
    return report_content(&entry, find_disk_device(), failure);
}

bool survey_files(const char *path, const SurveyOptions *options, Failure *failure)
{
    Path top = path_from_text(path);
    struct stat status;
    if ((options->follow ? stat : lstat)(path, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR || path_fail(failure, "read", top);

    scoped_place place = PLACE_INIT;
    if (S_ISDIR(status.st_mode)) {
        /* A clone has nothing mounted on it, so the walk never asks a server that we stopped. */
        place = (Place){open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC), "."};
        if (place.parent < 0)
            return path_fail(failure, "read", top);
    } else if (!place_open(&place, top, "read", failure)) {
        return false;
    }
    const Visitor visitor = {.verb = "read", .follow = options->follow, .before = report_entry};
    return walk(&place, top, &visitor, &(Walk){options, find_disk_device()}, failure);
}

static bool is_within(const char *inner, const char *outer)
{
    size_t length = strcmp(outer, "/") == 0 ? 0 : strlen(outer);
    return strncmp(inner, outer, length) == 0 && (inner[length] == '/' || !inner[length]);
}

bool survey_memory_mounts(const char *path, const SurveyOptions *options, Failure *failure)
{
    scoped_file *table = fopen("/proc/self/mounts", "re");
    if (!table)
        return failure_from_errno(failure, "cannot list the mounts");
    for (const struct mntent *each; (each = getmntent(table));) {
        const char *folder = each->mnt_dir;
        bool is_systems =
            is_within(folder, "/dev") || is_within(folder, "/run") || is_within(folder, "/sys");
        if (strcmp(each->mnt_type, "tmpfs") == 0 && !is_systems && is_within(folder, path) &&
            strcmp(folder, path) != 0 && !survey_files(folder, options, failure))
            return false;
    }
    return true;
}
