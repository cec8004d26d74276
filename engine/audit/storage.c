/* A trail's files. None stays open, since a home may have more VMs than descriptors. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "engine/audit/audit-private.h"

enum {
    SYNC_DELAY_US = G_USEC_PER_SEC,
};

static uint64_t file_size(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

/* Drops from `queue` what was written, also on failure, so that a later call can go on from it.
 * That goes to `kept`, unless it is NULL. */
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

/* Takes up the commands that were running at a position of some trail. */
static void trail_recall_running(Trail *trail, const char *vm_id, uint64_t position)
{
    g_autofree char *path = audit_path(trail->audit, vm_id, SUFFIX_TRAIL);
    uint64_t start = position - MIN(position, RUNNING_REACH_BYTES);
    g_autoptr(LogbookReader) reader = logbook_open(path, start, position, NULL);
    uint64_t damaged_bytes = 0;
    Audit__Item *item;
    while (reader && logbook_next(reader, &item, &damaged_bytes, NULL) && item) {
        if (item->kind_case == AUDIT__ITEM__KIND_RUNNING) {
            g_array_set_size(trail->running, 0);
            for (size_t i = 0; i < MIN(item->running->n_processes, RUNNING_MAX); i++) {
                Audit__Process process = *item->running->processes[i];
                process.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(process.base.descriptor);
                g_array_append_val(trail->running, process);
            }
        }
        item_free(item);
    }
    trail->bytes_since_running = RUNNING_REACH_BYTES;
}

static Audit__Header trail_make_header(const Trail *trail)
{
    Audit__Header header = AUDIT__HEADER__INIT;
    header.version = LOGBOOK_VERSION;
    header.vm_id = trail->vm_id;
    header.vm_name = trail->vm_name;
    header.created_unix_us = g_get_real_time();
    return header;
}

/* Also makes the folder if somebody has deleted that, but never the home. Sets errno. */
static int audit_create(const Audit *audit, const char *path, int flags)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
    if (fd >= 0 || errno != ENOENT || (mkdir(audit->directory, 0700) < 0 && errno != EEXIST))
        return fd;
    g_autofree char *home = g_path_get_dirname(audit->directory);
    directory_sync(home, NULL);
    return open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
}

/* A file that was deleted begins again with a hole of its old size: snapshots have
 * positions in it, and readers report the hole as a gap. Sets errno. */
static int trail_reopen(Trail *trail, const char *path, int flags)
{
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC | flags);
    if (fd >= 0 || errno != ENOENT)
        return g_steal_fd(&fd);
    Audit__Header header = trail_make_header(trail);
    ByteQueue start = {0};
    logbook_encode(&start, &header.base);
    uint64_t size = MAX(trail->size, start.size);
    fd = audit_create(trail->audit, path, flags);
    bool made = fd >= 0 && queue_write(&start, fd, NULL) && ftruncate(fd, (off_t)size) == 0;
    int cause = errno;
    byte_queue_clear(&start);
    if (!made) {
        unlink(path);
        errno = cause;
        return -1;
    }
    byte_queue_clear(&trail->unsynced);
    trail->sync_failed = false;
    trail->size = size;
    trail->durable_size = 0;
    trail->name_is_durable = false;
    return g_steal_fd(&fd);
}

/* The folder is synced by the writer, to keep that off the path of a fork. */
static bool trail_create_file(Trail *trail, const char *path, const TrailOrigin *origin,
                              GError **error)
{
    Audit__Header header = trail_make_header(trail);
    if (origin && origin->position > 0) {
        header.origin_vm_id = (char *)origin->vm_id;
        header.origin_position = origin->position;
        trail_recall_running(trail, origin->vm_id, origin->position);
    }
    logbook_encode(&trail->items, &header.base);
    if (trail->running->len > 0)
        trail_queue_running(trail);
    trail->size = trail->durable_size = trail->items.size;
    trail->sync_due_us = 0;

    auto_fd int fd = audit_create(trail->audit, path, 0);
    if (fd >= 0 && fault_check("audit.create", NULL) && queue_write(&trail->items, fd, NULL) &&
        fdatasync(fd) == 0)
        return true;
    fail_errno(error, "cannot write %s", path);
    unlink(path);
    return false;
}

bool trail_open_file(Trail *trail, const TrailOrigin *origin, GError **error)
{
    g_autofree char *path = audit_path(trail->audit, trail->vm_id, SUFFIX_TRAIL);
    trail->size = file_size(path);
    if (trail->size == 0)
        return trail_create_file(trail, path, origin, error);

    /* Damage is for readers to report. It must not keep a VM from running. */
    g_autoptr(GError) cause = NULL;
    g_autoptr(Audit__Item) header = logbook_read_header(path, &cause);
    if (!header && cause->code != TINE_ERROR_DAMAGED) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    trail->name_is_durable = true;
    trail_recall_running(trail, trail->vm_id, trail->size);
    return true;
}

void trail_discard(Trail *trail)
{
    static const char *const suffixes[] = {SUFFIX_TRAIL, SUFFIX_CAPTURE, SUFFIX_OLD_CAPTURE};
    LOCK_SCOPE(&trail->file_mutex);
    trail->discarded = true;
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        g_autofree char *path = audit_path(trail->audit, trail->vm_id, suffixes[i]);
        unlink(path);
    }
}

static ByteQueue trail_take(Trail *trail, ByteQueue *queue)
{
    LOCK_SCOPE(&trail->audit->mutex);
    ByteQueue taken = *queue;
    *queue = (ByteQueue){0};
    return taken;
}

/* Returns how many bytes of the capture were given up, old or new. */
static uint64_t capture_append(Trail *trail, ByteQueue *packets)
{
    g_autofree char *path = audit_path(trail->audit, trail->vm_id, SUFFIX_CAPTURE);
    g_autofree char *old_path = audit_path(trail->audit, trail->vm_id, SUFFIX_OLD_CAPTURE);
    uint64_t lost_bytes = 0;
    if (file_size(path) + packets->size > CAPTURE_FILE_BYTES) {
        lost_bytes = file_size(old_path);
        if (rename(path, old_path) < 0)
            return packets->size;
    }
    auto_fd int fd = audit_create(trail->audit, path, O_APPEND);
    if (fd >= 0)
        queue_write(packets, fd, NULL);
    return lost_bytes + packets->size;
}

static void trail_flush_packets(Trail *trail)
{
    ByteQueue packets = trail_take(trail, &trail->packets);
    uint64_t lost_bytes =
        packets.size > 0 && !trail->discarded ? capture_append(trail, &packets) : 0;
    byte_queue_clear(&packets);
    if (lost_bytes == 0)
        return;
    LOCK_SCOPE(&trail->audit->mutex);
    throttle_omit(trail->throttle, TOPIC_CAPTURE, lost_bytes, g_get_monotonic_time());
    trail_wake_writer(trail);
}

/* A sync is also the occasion to try a failed write again. */
static void trail_plan_sync(Trail *trail)
{
    LOCK_SCOPE(&trail->audit->mutex);
    int64_t now_us = g_get_monotonic_time();
    if (trail->sync_due_us == INT64_MAX || trail->sync_due_us <= now_us)
        trail->sync_due_us = now_us + SYNC_DELAY_US;
    if (!g_hash_table_contains(trail->audit->busy, trail))
        trail_wake_writer(trail);
}

static bool trail_write(Trail *trail, GError **error)
{
    if (trail->discarded)
        byte_queue_clear(&trail->writing);
    if (trail->writing.size == 0)
        return true;
    g_autofree char *path = audit_path(trail->audit, trail->vm_id, SUFFIX_TRAIL);
    auto_fd int fd = trail_reopen(trail, path, O_APPEND);
    bool written = (fd >= 0 && queue_write(&trail->writing, fd, &trail->unsynced)) ||
                   fail_errno(error, "cannot write %s", path);
    if (written)
        trail->size = (uint64_t)lseek(fd, 0, SEEK_CUR);
    trail_plan_sync(trail);
    return written;
}

bool trail_flush(Trail *trail, GError **error)
{
    LOCK_SCOPE(&trail->file_mutex);
    trail_flush_packets(trail);
    if (!trail_write(trail, error))
        return false;
    trail->writing = trail_take(trail, &trail->items);
    return trail_write(trail, error);
}

static bool unsynced_rewrite(const Trail *trail, int fd)
{
    off_t end = lseek(fd, 0, SEEK_END);
    size_t size = MIN(trail->unsynced.size, (size_t)end);
    const uint8_t *start = byte_queue_front(&trail->unsynced) + (trail->unsynced.size - size);
    return end >= 0 && file_write_at(fd, start, size, end - size);
}

/* After a failed sync the kernel calls the pages clean, and the next would succeed without them. */
static bool file_sync(Trail *trail, const char *path, GError **error)
{
    auto_fd int fd = trail_reopen(trail, path, 0);
    if (fd >= 0 && (!trail->sync_failed || unsynced_rewrite(trail, fd)) && fdatasync(fd) == 0) {
        trail->sync_failed = false;
        byte_queue_clear(&trail->unsynced);
        return true;
    }
    trail->sync_failed = trail->unsynced.size > 0;
    return fail_errno(error, "cannot sync %s", path);
}

static bool trail_make_durable(Trail *trail, GError **error)
{
    if (trail->discarded || (trail->durable_size == trail->size && trail->name_is_durable))
        return true;
    g_autofree char *path = audit_path(trail->audit, trail->vm_id, SUFFIX_TRAIL);
    if ((trail->durable_size != trail->size || access(path, F_OK) < 0) &&
        !file_sync(trail, path, error))
        return false;
    trail->durable_size = trail->size;
    if (!trail->name_is_durable)
        trail->name_is_durable = directory_sync(trail->audit->directory, error);
    return trail->name_is_durable;
}

bool trail_sync(Trail *trail, uint64_t *position, GError **error)
{
    LOCK_SCOPE(&trail->file_mutex);
    if (trail->writing.size == 0) {
        LOCK_SCOPE(&trail->audit->mutex);
        trail->sync_due_us = INT64_MAX;
    }
    if (position)
        *position = trail->size;
    if (trail_make_durable(trail, error))
        return true;
    trail_plan_sync(trail);
    return false;
}

static bool trail_settle_and_flush(Trail *trail, GError **error)
{
    pthread_mutex_lock(&trail->audit->mutex);
    trail_settle(trail);
    pthread_mutex_unlock(&trail->audit->mutex);
    return trail_flush(trail, error);
}

uint64_t trail_catch_up(Trail *trail)
{
    if (trail_settle_and_flush(trail, NULL))
        return 0;
    LOCK_SCOPE(&trail->file_mutex);
    LOCK_SCOPE(&trail->audit->mutex);
    return trail->writing.size + trail->items.size;
}

bool trail_mark(Trail *trail, uint64_t *position, GError **error)
{
    return trail_settle_and_flush(trail, error) && trail_sync(trail, position, error);
}
