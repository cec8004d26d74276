/* Preloaded into Tine's programs, it keeps what power.py needs to put a home back to what has been
 * synced. It believes no more than POSIX promises: syncing a file covers its content, syncing a
 * folder covers its names, and neither covers the other.
 *
 * SYNC_RECORDER_HOME names the home, and SYNC_RECORDER_JOURNAL a folder that holds:
 *
 *   kept/INODE     a link to each file that was synced or listed, so that it outlives its names
 *   undo/INODE     its size at its last sync, and then an Undo for each page before it changes
 *   folders/PATH   "INODE NAME" for each file at the last sync, and "0 NAME" for each folder
 *   boot           what programs get when they read the id of the host's boot
 */
#undef _FILE_OFFSET_BITS /* which would rename the functions defined here */
#undef _FORTIFY_SOURCE

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    PAGE_BYTES = 4096,
    NAME_BYTES = 512,
};

typedef struct {
    uint64_t offset;
    uint64_t is_durable; /* the page was written through, so what came before is void */
    char content[PAGE_BYTES];
} Undo;

/* One call on a file of the home. The journal is locked meanwhile, across processes. */
typedef struct {
    int journal; /* -1 for any other descriptor */
    struct stat status;
    char link[NAME_BYTES];
    char path[PATH_MAX];
    const char *inner_path;
} Call;

static const char *home, *journal_path;

__attribute__((constructor)) static void read_environment(void)
{
    home = getenv("SYNC_RECORDER_HOME");
    journal_path = getenv("SYNC_RECORDER_JOURNAL");
}

static void call_begin(Call *call, int fd)
{
    call->journal = -1;
    if (!home || fstat(fd, &call->status) < 0 ||
        !(S_ISREG(call->status.st_mode) || S_ISDIR(call->status.st_mode)))
        return;
    snprintf(call->link, sizeof call->link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(call->link, call->path, sizeof call->path - 1);
    call->path[length < 0 ? 0 : length] = '\0';
    if (strncmp(call->path, home, strlen(home)) != 0)
        return;
    call->inner_path = call->path + strlen(home);
    call->journal = openat(AT_FDCWD, journal_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (TEMP_FAILURE_RETRY(flock(call->journal, LOCK_EX)) < 0 || fstat(fd, &call->status) < 0)
        abort();
}

static void call_end(Call *call)
{
    int saved = errno;
    if (call->journal >= 0) {
        flock(call->journal, LOCK_UN); /* a child may have the descriptor too */
        close(call->journal);
    }
    errno = saved;
}

#define CALL(name, fd) \
    __attribute__((cleanup(call_end))) Call name; \
    call_begin(&(name), fd)

static int open_by_inode(const Call *call, const char *folder, int flags)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s/%ju", folder, (uintmax_t)call->status.st_ino);
    return openat(call->journal, name, flags | O_CLOEXEC, 0600);
}

static void append(int fd, const void *data, size_t size)
{
    if (syscall(SYS_write, fd, data, size) != (long)size)
        abort();
}

/* A file that was never synced has nothing to go back to. */
static void note_change(const Call *call, uint64_t start, uint64_t size, bool is_durable)
{
    int undo_fd = call->journal < 0 ? -1 : open_by_inode(call, "undo", O_RDWR | O_APPEND);
    uint64_t synced_bytes;
    if (undo_fd < 0)
        return;
    int file_fd = open_by_inode(call, "kept", O_RDONLY);
    if (read(undo_fd, &synced_bytes, sizeof synced_bytes) != sizeof synced_bytes)
        abort();
    for (uint64_t offset = start - start % PAGE_BYTES;
         offset < start + size && offset < synced_bytes; offset += PAGE_BYTES) {
        Undo undo = {offset, is_durable, ""};
        if (pread(file_fd, undo.content, PAGE_BYTES, (off_t)offset) < 0)
            abort();
        append(undo_fd, &undo, sizeof undo);
    }
    close(file_fd);
    close(undo_fd);
}

/* False if the file has no name left. */
static bool keep(const Call *call, const char *link, ino_t inode)
{
    char kept[NAME_BYTES];
    snprintf(kept, sizeof kept, "kept/%ju", (uintmax_t)inode);
    return linkat(AT_FDCWD, link, call->journal, kept, AT_SYMLINK_FOLLOW) == 0 || errno == EEXIST;
}

static void list_folder(const Call *call, int listing_fd)
{
    DIR *folder = opendir(call->link);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        int fd = openat(dirfd(folder), entry->d_name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        char link[NAME_BYTES];
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        struct stat status;
        if (fstat(fd, &status) < 0)
            continue;
        if (S_ISDIR(status.st_mode) && entry->d_name[0] != '.')
            dprintf(listing_fd, "0 %s\n", entry->d_name);
        else if (S_ISREG(status.st_mode) && keep(call, link, status.st_ino))
            dprintf(listing_fd, "%ju %s\n", (uintmax_t)status.st_ino, entry->d_name);
        close(fd);
    }
    if (folder)
        closedir(folder);
}

static void note_sync(int fd)
{
    CALL(call, fd);
    bool is_folder = call.journal >= 0 && S_ISDIR(call.status.st_mode);
    if (call.journal < 0 || (!is_folder && !keep(&call, call.link, call.status.st_ino)))
        return;
    char name[NAME_BYTES];
    int draft_fd = openat(call.journal, "draft", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (is_folder) {
        list_folder(&call, draft_fd);
        snprintf(name, sizeof name, "folders/home%s", call.inner_path);
        for (char *slash; (slash = strchr(name + strlen("folders/"), '/'));)
            *slash = '+';
    } else {
        append(draft_fd, &call.status.st_size, sizeof call.status.st_size);
        snprintf(name, sizeof name, "undo/%ju", (uintmax_t)call.status.st_ino);
    }
    close(draft_fd);
    if (renameat(call.journal, "draft", call.journal, name) < 0)
        abort();
}

/* An `offset` of -1 is the descriptor's own. */
static ssize_t write_at(int fd, const struct iovec *parts, int count, off_t offset)
{
    CALL(call, fd);
    if (call.journal >= 0) {
        int flags = fcntl(fd, F_GETFL);
        size_t size = 0;
        for (int i = 0; i < count; i++)
            size += parts[i].iov_len;
        off_t start = offset >= 0 ? offset : lseek(fd, 0, SEEK_CUR);
        note_change(&call, flags & O_APPEND ? call.status.st_size : start, size, flags & O_DSYNC);
    }
    return syscall(SYS_pwritev2, fd, parts, count, offset, 0, 0);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */

ssize_t write(int fd, const void *data, size_t size)
{
    return write_at(fd, &(struct iovec){(void *)data, size}, 1, -1);
}

ssize_t writev(int fd, const struct iovec *parts, int count)
{
    return write_at(fd, parts, count, -1);
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset)
{
    return write_at(fd, &(struct iovec){(void *)data, size}, 1, offset);
}

int ftruncate(int fd, off_t size)
{
    CALL(call, fd);
    note_change(&call, size, INT64_MAX, false);
    return (int)syscall(SYS_ftruncate, fd, size);
}

int fallocate(int fd, int mode, off_t offset, off_t size)
{
    CALL(call, fd);
    if (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
        note_change(&call, offset, size, false);
    return (int)syscall(SYS_fallocate, fd, mode, offset, size);
}

/* The journal stands in for the disk, so there is no need to wait for the real one. */
int fsync(int fd)
{
    note_sync(fd);
    return 0;
}

/* Tine calls it only to learn of errors, so it is given no credit for what it syncs. */
int syncfs(int fd)
{
    return 0;
}

int open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = va_arg(arguments, mode_t);
    va_end(arguments);

    char boot[PATH_MAX];
    if (home && strcmp(path, "/proc/sys/kernel/random/boot_id") == 0) {
        snprintf(boot, sizeof boot, "%s/boot", journal_path);
        path = boot;
    }
    int fd = openat(AT_FDCWD, path, flags & ~O_TRUNC, mode);
    if (fd >= 0 && (flags & O_TRUNC) && ftruncate(fd, 0) < 0)
        errno = 0; /* a device, for which O_TRUNC means nothing */
    return fd;
}

int fdatasync(int fd) __attribute__((alias("fsync")));
int open64(const char *path, int flags, ...) __attribute__((alias("open")));
ssize_t pwrite64(int fd, const void *data, size_t size, off_t offset)
    __attribute__((alias("pwrite")));
int ftruncate64(int fd, off_t size) __attribute__((alias("ftruncate")));
int fallocate64(int fd, int mode, off_t offset, off_t size) __attribute__((alias("fallocate")));

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
