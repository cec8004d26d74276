/* tine-scan lists a guest's processes, ports and files. contract.h says how to run it, and
 * scan.proto what it writes.
 *
 * It reads no file on the root disk, since that is slow in an emulated guest. The host has the
 * disk, so it is told only where each file's extents lie. The content of any other file is sent as
 * data. */
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <mntent.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "guest-agent/core/failure.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/files/walk.h"
#include "guest-agent/scan/contract.h"
#include "guest-agent/scan/scan.pb-c.h"

enum {
    MAX_COMMAND_BYTES = 4000,
    /* A process may start another before its signal arrives. */
    STOP_ROUNDS = 2,
    /* An extent with any other flag does not lie on the disk as it reads. */
    PLAIN_FLAGS = FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_MERGED | FIEMAP_EXTENT_UNWRITTEN,
    FEW_EXTENTS = 16,
    CHUNK_BYTES = 64 * 1024,
};

/* Writes to stdout, and exits if that fails. */
static void finding_write(const Scan__Finding *finding)
{
    static size_t written_bytes;
    size_t size = scan__finding__get_packed_size(finding);
    uint32_t header = htole32((uint32_t)size);
    written_bytes += sizeof header + size;
    if (written_bytes > SCAN_MAX_BYTES)
        errx(EXIT_FAILURE, "there are too many files, or too much in them that is not on the disk; "
                           "name fewer paths");

    scoped_memory uint8_t *packed = allocated(malloc(size));
    scan__finding__pack(finding, packed);
    if (fwrite(&header, sizeof header, 1, stdout) != 1 || fwrite(packed, size, 1, stdout) != 1)
        err(EXIT_FAILURE, "cannot write");
}

/* Processes and ports */

/* Kernel threads and zombies have no program. Our parent is the agent. */
static bool is_guest_process(pid_t pid)
{
    char path[64], text[64];
    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    if (pid <= 0 || pid == getpid() || pid == getppid() || readlink(path, text, sizeof text) < 0)
        return false;
    snprintf(path, sizeof path, "/proc/%d/comm", pid);
    return text_file_read(path, text, sizeof text) && strcmp(text, "tine-keeper") != 0;
}

static void each_process(void (*visit)(pid_t pid))
{
    scoped_directory *processes = opendir("/proc");
    for (const char *name; processes && (name = directory_next(processes));) {
        pid_t pid = (pid_t)strtol(name, NULL, 10);
        if (is_guest_process(pid))
            visit(pid);
    }
}

static void stop_process(pid_t pid)
{
    kill(pid, SIGSTOP);
}

/* Nothing continues them afterwards. PID 1 cannot be stopped. */
static void processes_stop(void)
{
    for (int round = 0; round < STOP_ROUNDS; round++)
        each_process(stop_process);
}

static void report_process(pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d", pid);
    struct stat status;
    if (stat(path, &status) < 0)
        return;
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    scoped_file *file = fopen(path, "re");
    if (!file)
        return;
    char words[MAX_COMMAND_BYTES];
    size_t size = fread(words, 1, sizeof words, file);
    while (size > 0 && !words[size - 1])
        size--;
    for (size_t i = 0; i < size; i++)
        if (!words[i])
            words[i] = ' ';

    Scan__Process process = SCAN__PROCESS__INIT;
    process.pid = pid;
    process.uid = status.st_uid;
    process.command = (ProtobufCBinaryData){size, (uint8_t *)words};
    Scan__Finding finding = SCAN__FINDING__INIT;
    finding.kind_case = SCAN__FINDING__KIND_PROCESS;
    finding.process = &process;
    finding_write(&finding);
}

static void scan_processes(void)
{
    each_process(report_process);
}

/* The kernel prints an address as 32-bit words in the CPU's order. */
static void report_port(bool udp, const char *address_text, const char *port_text)
{
    uint32_t words[4];
    size_t count = strlen(address_text) / 8;
    for (size_t i = 0; i < count; i++) {
        char digits[9] = "";
        memcpy(digits, address_text + 8 * i, 8);
        words[i] = (uint32_t)strtoul(digits, NULL, 16);
    }
    Scan__Port port = SCAN__PORT__INIT;
    port.udp = udp;
    port.address = (ProtobufCBinaryData){count * sizeof *words, (uint8_t *)words};
    port.port = (uint32_t)strtoul(port_text, NULL, 16);
    Scan__Finding finding = SCAN__FINDING__INIT;
    finding.kind_case = SCAN__FINDING__KIND_PORT;
    finding.port = &port;
    finding_write(&finding);
}

/* A UDP socket with no peer counts as closed. */
static void report_ports(const char *path, bool udp)
{
    scoped_file *table = fopen(path, "re");
    for (char line[512]; table && fgets(line, sizeof line, table);) {
        char address[33], port[5], state[3];
        if (sscanf(line, "%*s %32[0-9A-F]:%4s %*s %2s", address, port, state) == 3 &&
            strtol(state, NULL, 16) == (udp ? TCP_CLOSE : TCP_LISTEN))
            report_port(udp, address, port);
    }
}

/* Only the ports of our own network namespace. */
static void scan_ports(void)
{
    report_ports("/proc/net/tcp", false);
    report_ports("/proc/net/tcp6", false);
    report_ports("/proc/net/udp", true);
    report_ports("/proc/net/udp6", true);
}

/* Files */

/* The file's extents, or NULL if any has a flag outside PLAIN_FLAGS. Free with free(). */
static struct fiemap *load_extents(int fd)
{
    for (uint32_t room = FEW_EXTENTS;; room *= 8) {
        struct fiemap *map = allocated(malloc(sizeof *map + room * sizeof *map->fm_extents));
        *map = (struct fiemap){.fm_length = FIEMAP_MAX_OFFSET, .fm_extent_count = room};
        bool plain = ioctl(fd, FS_IOC_FIEMAP, map) == 0;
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
    static FileInfo info;
    file_info_fill(&info, entry->parent, entry->name, &entry->status, entry->path);
    Scan__Finding finding = SCAN__FINDING__INIT;
    finding.kind_case = kind;
    finding.file = &info.message;
    finding_write(&finding);
}

/* Reports what `path` leads to as the git_file `name`, if that is a regular file. */
static bool scan_git_file(const char *path, const char *name, Failure *failure)
{
    WalkEntry entry = {.parent = AT_FDCWD, .name = path, .path = path_from_text(name)};
    if (stat(path, &entry.status) < 0 || !S_ISREG(entry.status.st_mode))
        return true;
    report_info(&entry, SCAN__FINDING__KIND_GIT_FILE);
    return report_content(&entry, find_disk_device(), failure);
}

/* The files that tell what git ignores */

/* Takes only the first `length` bytes of `folder`. Free with free(). */
static char *join_part(const char *folder, size_t length, const char *name)
{
    char *path;
    return allocated(asprintf(&path, "%.*s/%s", (int)length, folder, name) < 0 ? NULL : path);
}

static char *join(const char *folder, const char *name)
{
    return join_part(folder, strlen(folder), name);
}

/* The folder that a file names after `prefix`, relative to the file's own, or else `fallback`. */
static char *read_pointer(const char *path, const char *prefix, const char *fallback)
{
    char text[PATH_MAX] = "";
    struct stat status;
    bool is_file = stat(path, &status) == 0 && S_ISREG(status.st_mode);
    scoped_fd fd = is_file ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0 || read(fd, text, sizeof text - 1) <= 0 ||
        strncmp(text, prefix, strlen(prefix)) != 0)
        return allocated(strdup(fallback));
    text[strcspn(text, "\r\n")] = '\0';
    const char *target = text + strlen(prefix);
    return *target == '/' ? allocated(strdup(target))
                          : join_part(path, (size_t)(strrchr(path, '/') - path), target);
}

static bool report_repository_file(const char *folder, const char *dot_git, const char *name,
                                   Failure *failure)
{
    scoped_memory char *path = join(folder, name);
    scoped_memory char *shown = join(dot_git, name);
    return scan_git_file(path, shown, failure);
}

/* A split index keeps most of its entries in a sharedindex file. */
static bool report_shared_indexes(const char *folder, const char *dot_git, Failure *failure)
{
    scoped_directory *directory = directory_open(AT_FDCWD, folder, true);
    for (const char *name; directory && (name = directory_next(directory));)
        if (strncmp(name, "sharedindex.", strlen("sharedindex.")) == 0 &&
            !report_repository_file(folder, dot_git, name, failure))
            return false;
    return true;
}

/* A linked worktree has its own index, and shares the rest. */
static bool report_repository(const char *dot_git, Failure *failure)
{
    scoped_memory char *own = read_pointer(dot_git, "gitdir: ", dot_git);
    scoped_memory char *pointer = join(own, "commondir");
    scoped_memory char *common = read_pointer(pointer, "", own);
    return report_repository_file(own, dot_git, "HEAD", failure) &&
           report_repository_file(own, dot_git, "index", failure) &&
           report_repository_file(common, dot_git, "config", failure) &&
           report_repository_file(common, dot_git, "info/exclude", failure) &&
           report_shared_indexes(own, dot_git, failure);
}

/* Reports a .gitignore, or the files of the repository that a .git leads to. It passes over any
 * other path, and one that does not exist. */
static bool scan_git_name(const char *path, Failure *failure)
{
    const char *name = strrchr(path, '/') + 1;
    if (strcmp(name, ".git") == 0)
        return report_repository(path, failure);
    /* Git does not follow a .gitignore that is a symlink. */
    struct stat status;
    return strcmp(name, ".gitignore") != 0 || lstat(path, &status) < 0 || S_ISLNK(status.st_mode) ||
           scan_git_file(path, path, failure);
}

/* The same for the .git and .gitignore in each folder above `path`. */
static bool scan_git_above(const char *path, Failure *failure)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        scoped_memory char *dot_git = join_part(path, (size_t)(slash - path), ".git");
        scoped_memory char *rules = join_part(path, (size_t)(slash - path), ".gitignore");
        if (!scan_git_name(dot_git, failure) || !scan_git_name(rules, failure))
            return false;
    }
    return true;
}

/* Walking a tree */

typedef struct {
    bool follow;    /* if the top is a symlink */
    bool wants_git; /* see contract.h */
    dev_t disk_device;
} ScanOptions;

static bool report_entry(const WalkEntry *entry, void *data, Failure *failure)
{
    const ScanOptions *options = data;
    report_info(entry, SCAN__FINDING__KIND_FILE);
    if (S_ISBLK(entry->status.st_mode) || S_ISCHR(entry->status.st_mode))
        report_device(&entry->status);
    if (!report_attributes(entry, failure) || !report_content(entry, options->disk_device, failure))
        return false;
    if (!options->wants_git || strncmp(entry->name, ".git", strlen(".git")) != 0)
        return true;
    scoped_memory char *path = allocated(strndup((const char *)entry->path.data, entry->path.len));
    return scan_git_name(path, failure);
}

/* Reports `path` and all that is below it on the same mount. Changes the current folder. */
static bool scan_files(const char *path, const ScanOptions *options, Failure *failure)
{
    Path top = path_from_text(path);
    struct stat status;
    if ((options->follow ? stat : lstat)(path, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR || path_fail(failure, "read", top);

    scoped_at_path at = AT_PATH_INIT;
    if (S_ISDIR(status.st_mode)) {
        /* A clone has nothing mounted on it, so the walk never waits for a FUSE server that we
         * stopped. */
        at = (AtPath){open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC), "."};
        if (at.parent < 0)
            return path_fail(failure, "read", top);
    } else if (!at_path_open(&at, top, "read", failure)) {
        return false;
    }
    const Visitor visitor = {.verb = "read", .follow = options->follow, .before = report_entry};
    return walk(&at, top, &visitor, (void *)options, failure);
}

static bool is_within(const char *inner, const char *outer)
{
    size_t length = strcmp(outer, "/") == 0 ? 0 : strlen(outer);
    return strncmp(inner, outer, length) == 0 && (inner[length] == '/' || !inner[length]);
}

/* The same for each tmpfs below `path`, but for those in /dev, /run and /sys. */
static bool scan_memory_mounts(const char *path, const ScanOptions *options, Failure *failure)
{
    scoped_file *table = fopen("/proc/self/mounts", "re");
    if (!table)
        return failure_from_errno(failure, "cannot list the mounts");
    for (const struct mntent *each; (each = getmntent(table));) {
        const char *folder = each->mnt_dir;
        bool is_systems =
            is_within(folder, "/dev") || is_within(folder, "/run") || is_within(folder, "/sys");
        if (strcmp(each->mnt_type, "tmpfs") == 0 && !is_systems && is_within(folder, path) &&
            strcmp(folder, path) != 0 && !scan_files(folder, options, failure))
            return false;
    }
    return true;
}

/* The program */

/* Freezing also puts in place whatever data had only reached the journal. */
static void flush_root(void)
{
    scoped_fd root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || syncfs(root) < 0)
        err(EXIT_FAILURE, "cannot write the files to the disk");
    ioctl(root, FIFREEZE, 0);
    ioctl(root, FITHAW, 0);
}

/* Each level of a tree takes a descriptor. */
static void allow_deep_trees(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(EXIT_FAILURE, "this is for the engine's own use");
    bool in_guest = argv[1][0] != '/';
    bool wants_git = argc > 3 && strcmp(argv[3], SCAN_GIT) == 0;
    if (in_guest)
        processes_stop();
    else if (!freopen(SCAN_OUTPUT, "w", stdout) || chroot(argv[1]) < 0 || chdir("/") < 0)
        err(EXIT_FAILURE, "cannot enter the disk");
    static char buffer[64 * 1024];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    allow_deep_trees();

    if (strcmp(argv[1], SCAN_LIVE) == 0) {
        scan_processes();
        scan_ports();
    }
    if (in_guest && argc > 3)
        flush_root();
    const ScanOptions options = {strcmp(argv[2], SCAN_FOLLOW) == 0, wants_git, find_disk_device()};
    Failure failure;
    for (char **path = argv + 3 + wants_git; *path; path++)
        if (!scan_files(*path, &options, &failure) ||
            (in_guest && !scan_memory_mounts(*path, &options, &failure)) ||
            (wants_git && !scan_git_above(*path, &failure)))
            errx(EXIT_FAILURE, "%s", failure.message);
    if (fflush(stdout) != 0)
        err(EXIT_FAILURE, "cannot write");
    return EXIT_SUCCESS;
}
