/* No file is kept open, since a home may have more VMs than the engine has descriptors.
 *
 * After a failed sync the kernel marks the pages as clean, so the next sync would succeed without
 * writing them. Appended bytes are therefore kept in memory until a sync succeeds, and are written
 * again after one that fails. */
#include "engine/audit/trail-file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

struct TrailFile {
    const char *directory;
    const char *vm_id;
    const char *vm_name;
    char *path;
    uint64_t size;
    uint64_t durable_size;
    ByteQueue unsynced; /* the end of the file */
    bool sync_failed;
    bool name_is_durable;
};

static char *make_path(const TrailFile *file, const char *vm_id, const char *suffix)
{
    return g_strconcat(file->directory, "/", vm_id, suffix, NULL);
}

static uint64_t file_size(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

/* Removes from `queue` what was written, even on failure, and adds it to `kept` unless that is
 * NULL. Sets errno. */
static bool queue_write(ByteQueue *queue, int fd, ByteQueue *kept)
{
    while (queue->size > 0) {
        ssize_t written = write(fd, byte_queue_front(queue), queue->size);
        if (written < 0 && errno != EINTR)
            return false;
        if (kept && written > 0)
            byte_queue_append(kept, byte_queue_front(queue), written);
        byte_queue_drop(queue, MAX(written, 0));
    }
    byte_queue_clear(queue);
    return true;
}

void running_encode(ByteQueue *items, const GArray *running)
{
    Audit__Process *processes[RUNNING_MAX];
    Audit__Running item = AUDIT__RUNNING__INIT;
    item.processes = processes;
    item.n_processes = running->len;
    for (size_t i = 0; i < item.n_processes; i++)
        processes[i] = &g_array_index(running, Audit__Process, i);
    item_encode(items, &item.base);
}

/* Reads which commands were running at a position of some trail. */
static void read_running(const TrailFile *file, const char *vm_id, uint64_t position,
                         GArray *running)
{
    g_autofree char *path = make_path(file, vm_id, SUFFIX_TRAIL);
    uint64_t start = position - MIN(position, RUNNING_REACH_BYTES);
    g_autoptr(ItemReader) reader = item_reader_open(path, start, position, NULL);
    uint64_t damaged_bytes = 0;
    Audit__Item *item;
    while (reader && item_reader_next(reader, &item, &damaged_bytes, NULL) && item) {
        if (item->kind_case == AUDIT__ITEM__KIND_RUNNING) {
            g_array_set_size(running, 0);
            for (size_t i = 0; i < MIN(item->running->n_processes, RUNNING_MAX); i++) {
                Audit__Process process = *item->running->processes[i];
                process.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(process.base.descriptor);
                g_array_append_val(running, process);
            }
        }
        item_free(item);
    }
}

static Audit__Header make_header(const TrailFile *file)
{
    Audit__Header header = AUDIT__HEADER__INIT;
    header.version = ITEM_FORMAT_VERSION;
    header.vm_id = (char *)file->vm_id;
    header.vm_name = (char *)file->vm_name;
    header.created_unix_us = g_get_real_time();
    return header;
}

/* Also makes the folder if somebody has deleted that, but never the home. Sets errno. */
static int create_file(const TrailFile *file, const char *path, int flags)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
    if (fd >= 0 || errno != ENOENT || (mkdir(file->directory, 0700) < 0 && errno != EEXIST))
        return fd;
    g_autofree char *home = g_path_get_dirname(file->directory);
    directory_sync(home, NULL);
    return open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
}

/* A file that was deleted is made again with a hole of its old size, because snapshots refer to
 * positions in it. Readers report the hole as a gap. Sets errno. */
static int open_for_writing(TrailFile *file, int flags)
{
    const char *path = file->path;
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC | flags);
    if (fd >= 0 || errno != ENOENT)
        return g_steal_fd(&fd);
    Audit__Header header = make_header(file);
    ByteQueue start = {0};
    item_encode(&start, &header.base);
    uint64_t size = MAX(file->size, start.size);
    fd = create_file(file, path, flags);
    bool made = fd >= 0 && queue_write(&start, fd, NULL) && ftruncate(fd, (off_t)size) == 0;
    int cause = errno;
    byte_queue_clear(&start);
    if (!made) {
        unlink(path);
        errno = cause;
        return -1;
    }
    byte_queue_clear(&file->unsynced);
    file->sync_failed = false;
    file->size = size;
    file->durable_size = 0;
    file->name_is_durable = false;
    return g_steal_fd(&fd);
}

/* The folder is left for trail_file_sync(), to keep that sync out of the time that a fork takes. */
static bool create_trail(TrailFile *file, const TrailOrigin *origin, GArray *running,
                         GError **error)
{
    Audit__Header header = make_header(file);
    if (origin && origin->position > 0) {
        header.origin_vm_id = (char *)origin->vm_id;
        header.origin_position = origin->position;
        read_running(file, origin->vm_id, origin->position, running);
    }
    ByteQueue items = {0};
    item_encode(&items, &header.base);
    if (running->len > 0)
        running_encode(&items, running);
    file->size = file->durable_size = items.size;

    auto_fd int fd = create_file(file, file->path, 0);
    if (fd >= 0 && fault_check("audit.create", NULL) && queue_write(&items, fd, NULL) &&
        fdatasync(fd) == 0)
        return true;
    fail_errno(error, "cannot write %s", file->path);
    byte_queue_clear(&items);
    unlink(file->path);
    return false;
}

static bool load_trail(TrailFile *file, GArray *running, GError **error)
{
    /* Damage is for readers to report. It must not keep a VM from running. */
    g_autoptr(GError) cause = NULL;
    g_autoptr(Audit__Item) header = item_read_header(file->path, &cause);
    if (!header && cause->code != TINE_ERROR_DAMAGED) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    file->name_is_durable = true;
    read_running(file, file->vm_id, file->size, running);
    return true;
}

TrailFile *trail_file_open(const char *directory, const char *vm_id, const char *vm_name,
                           const TrailOrigin *origin, GArray *running, GError **error)
{
    TrailFile *file = g_new(TrailFile, 1);
    *file = (TrailFile){.directory = directory, .vm_id = vm_id, .vm_name = vm_name};
    file->path = make_path(file, vm_id, SUFFIX_TRAIL);
    file->size = file_size(file->path);
    if (file->size > 0 ? load_trail(file, running, error)
                       : create_trail(file, origin, running, error))
        return file;
    trail_file_free(file);
    return NULL;
}

void trail_file_free(TrailFile *file)
{
    byte_queue_clear(&file->unsynced);
    g_free(file->path);
    g_free(file);
}

bool trail_file_is_new(const TrailFile *file)
{
    return !file->name_is_durable;
}

uint64_t trail_file_position(const TrailFile *file)
{
    return file->size;
}

bool trail_file_append(TrailFile *file, ByteQueue *items, GError **error)
{
    auto_fd int fd = open_for_writing(file, O_APPEND);
    if (fd < 0 || !queue_write(items, fd, &file->unsynced))
        return fail_errno(error, "cannot write %s", file->path);
    file->size = (uint64_t)lseek(fd, 0, SEEK_CUR);
    return true;
}

uint64_t trail_file_append_packets(TrailFile *file, ByteQueue *packets)
{
    g_autofree char *path = make_path(file, file->vm_id, SUFFIX_CAPTURE);
    g_autofree char *old_path = make_path(file, file->vm_id, SUFFIX_OLD_CAPTURE);
    uint64_t lost_bytes = 0;
    if (file_size(path) + packets->size > CAPTURE_FILE_BYTES) {
        lost_bytes = file_size(old_path);
        if (rename(path, old_path) < 0)
            return packets->size;
    }
    auto_fd int fd = create_file(file, path, O_APPEND);
    if (fd >= 0)
        queue_write(packets, fd, NULL);
    return lost_bytes + packets->size;
}

static bool rewrite_unsynced(const TrailFile *file, int fd)
{
    off_t end = lseek(fd, 0, SEEK_END);
    size_t size = MIN(file->unsynced.size, (size_t)end);
    const uint8_t *start = byte_queue_front(&file->unsynced) + (file->unsynced.size - size);
    return end >= 0 && file_write_at(fd, start, size, end - size);
}

static bool sync_content(TrailFile *file, GError **error)
{
    auto_fd int fd = open_for_writing(file, 0);
    if (fd >= 0 && (!file->sync_failed || rewrite_unsynced(file, fd)) && fdatasync(fd) == 0) {
        file->sync_failed = false;
        byte_queue_clear(&file->unsynced);
        return true;
    }
    file->sync_failed = file->unsynced.size > 0;
    return fail_errno(error, "cannot sync %s", file->path);
}

bool trail_file_sync(TrailFile *file, GError **error)
{
    if (file->durable_size == file->size && file->name_is_durable)
        return true;
    if ((file->durable_size != file->size || access(file->path, F_OK) < 0) &&
        !sync_content(file, error))
        return false;
    file->durable_size = file->size;
    if (!file->name_is_durable)
        file->name_is_durable = directory_sync(file->directory, error);
    return file->name_is_durable;
}

void trail_file_remove(TrailFile *file)
{
    static const char *const suffixes[] = {SUFFIX_TRAIL, SUFFIX_CAPTURE, SUFFIX_OLD_CAPTURE};

    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        g_autofree char *path = make_path(file, file->vm_id, suffixes[i]);
        unlink(path);
    }
}
