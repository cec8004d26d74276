/* An overlay is one sparse file: an image of the disk, a page that holds the mark, and a log of the
 * runs of pages that the overlay has. An empty or missing file is an empty overlay.
 *
 * A write puts its pages in place and then, if any is new, appends to the log. Both are in the
 * kernel's hands before it is acknowledged, so it survives the server. But the kernel writes back
 * in any order, and after a power cut the log may name pages whose content never arrived. Hence the
 * mark: a flush syncs the file, and only then sets the mark to the length that the log had before.
 * When the host has restarted, the log is cut back to the mark.
 *
 * If the kernel fails to write a page back, it reports that to the next sync, once, and calls the
 * page clean. Reads may then give what the disk had before. So whichever process is told notes it
 * in "live", and the disk is of no use to either until it has been cut back to its marks in the
 * same way. */
#include "cow-store/disk/overlay.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

enum {
    RUNS_PER_READ = 512
};

static uint64_t log_offset(const Overlay *overlay, uint64_t index)
{
    return overlay->size_bytes + PAGE_BYTES + index * sizeof(PageRun);
}

static bool log_measure(Overlay *overlay)
{
    struct stat status;
    if (fstat(overlay->fd, &status) < 0)
        return false;
    uint64_t start = log_offset(overlay, 0);
    overlay->log_length = (MAX((uint64_t)status.st_size, start) - start) / sizeof(PageRun);
    return true;
}

/* Leaves the log unread. */
static Overlay *overlay_open_file(const DiskFolder *folder, uint64_t number, uint64_t size_bytes,
                                  bool create, GError **error)
{
    g_autofree char *name = overlay_name(number);
    g_autoptr(Overlay) overlay = g_new0(Overlay, 1);
    overlay->number = number;
    overlay->pages = page_set_new();
    overlay->path = g_build_filename(folder->path, name, NULL);
    overlay->size_bytes = size_bytes;
    overlay->fd = openat(folder->fd, name, O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0), 0600);
    if (overlay->fd < 0 || !log_measure(overlay)) {
        fail_errno(error, "cannot open %s", overlay->path);
        return NULL;
    }
    return g_steal_pointer(&overlay);
}

static bool log_load(Overlay *overlay, GError **error)
{
    PageRun runs[RUNS_PER_READ];
    for (uint64_t done = 0; done < overlay->log_length; done += RUNS_PER_READ) {
        size_t count = MIN(overlay->log_length - done, RUNS_PER_READ);
        if (!file_read_at(overlay->fd, runs, count * sizeof *runs, log_offset(overlay, done)))
            return fail_errno(error, "cannot read %s", overlay->path);
        for (size_t i = 0; i < count; i++) {
            if (runs[i].first >= runs[i].end || runs[i].end > overlay->size_bytes / PAGE_BYTES)
                return fail(error, TINE_ERROR_DAMAGED, "the log of %s is damaged", overlay->path);
            page_set_add(overlay->pages, runs[i]);
        }
    }
    return true;
}

Overlay *overlay_open(const DiskFolder *folder, uint64_t number, uint64_t size_bytes, bool create,
                      GError **error)
{
    g_autoptr(Overlay) overlay = overlay_open_file(folder, number, size_bytes, create, error);
    return overlay && log_load(overlay, error) ? g_steal_pointer(&overlay) : NULL;
}

void overlay_free(Overlay *overlay)
{
    fd_clear(&overlay->fd);
    page_set_free(overlay->pages);
    g_free(overlay->path);
    g_free(overlay);
}

/* The mark gets its room with the first write, so that a flush needs none. */
static bool mark_allocate(const Overlay *overlay)
{
    return overlay->log_length > 0 ||
           file_write_at(overlay->fd, &(uint64_t){0}, sizeof(uint64_t), overlay->size_bytes);
}

static bool log_note(Overlay *overlay, PageRun run)
{
    PageRun range = run, known;
    if (page_set_next_run(overlay->pages, &range, &known) && known.first == run.first &&
        known.end == run.end)
        return true;
    if (!fault_check("overlay.log", NULL) || !mark_allocate(overlay) ||
        !file_write_at(overlay->fd, &run, sizeof run, log_offset(overlay, overlay->log_length)))
        return false;
    overlay->log_length++;
    page_set_add(overlay->pages, run);
    return true;
}

bool overlay_write(Overlay *overlay, PageRun run, const void *pages, GError **error)
{
    if (!fault_check("overlay.write", error))
        return false;
    uint64_t offset = run.first * PAGE_BYTES, size = (run.end - run.first) * PAGE_BYTES;
    bool written = pages ? file_write_at(overlay->fd, pages, size, offset)
                         : fallocate(overlay->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                     (off_t)offset, (off_t)size) == 0;
    if (!written || !log_note(overlay, run))
        return fail_errno(error, "cannot write %s", overlay->path);
    return true;
}

static bool mark_read(const Overlay *overlay, uint64_t *mark)
{
    *mark = 0;
    return pread(overlay->fd, mark, sizeof *mark, (off_t)overlay->size_bytes) >= 0;
}

bool overlays_check(const DiskFolder *folder, GError **error)
{
    return folder->live->failed_overlay == 0 ||
           fail(error, TINE_ERROR_DAMAGED,
                "the host failed to write %s to its own disk, and has lost unflushed writes",
                folder->path);
}

static uint64_t unconfirmed_bit(const Overlay *overlay)
{
    return UINT64_C(1) << overlay->number % 64;
}

void overlay_mark_unconfirmed(const DiskFolder *folder, const Overlay *overlay)
{
    folder->live->unconfirmed |= unconfirmed_bit(overlay);
}

/* The file system has its own record of failed write-backs, which a file's sync does not clear. It
 * too reports only once, and the answer holds for all disks. */
static bool file_system_is_sound(const DiskFolder *folder)
{
    static atomic_bool has_failed;
    if (syncfs(folder->fd) < 0)
        has_failed = true;
    errno = EIO;
    return !has_failed;
}

/* If a process is killed in a sync, the error that the kernel reported may be lost with it. So the
 * overlay is unconfirmed for the length of the sync, and whoever finds it so also asks the file
 * system. */
static bool file_sync(const DiskFolder *folder, const Overlay *overlay, bool with_name,
                      GError **error)
{
    if (!overlays_check(folder, error))
        return false;
    bool unconfirmed = atomic_fetch_or(&folder->live->unconfirmed, unconfirmed_bit(overlay)) &
                       unconfirmed_bit(overlay);
    if (fdatasync(overlay->fd) < 0 || (unconfirmed && !file_system_is_sound(folder))) {
        folder->live->failed_overlay = overlay->number;
        g_message("cannot sync %s: %s", overlay->path, g_strerror(errno));
    }
    folder->live->unconfirmed &= ~unconfirmed_bit(overlay);
    /* A failure to sync the folder loses no page, so it can be tried again. */
    return overlays_check(folder, error) && (!with_name || fsync(folder->fd) == 0 ||
                                             fail_errno(error, "cannot sync %s", folder->path));
}

/* The lock, which goes with the descriptor, keeps two flushes from moving the mark backwards, and
 * one from succeeding while the other has yet to note a failure. */
static bool overlay_sync(const DiskFolder *folder, Overlay *overlay, bool moves_mark,
                         GError **error)
{
    uint64_t mark;
    fault_point("overlay.sync");
    if (TEMP_FAILURE_RETRY(flock(overlay->fd, LOCK_EX)) < 0 || !log_measure(overlay) ||
        !mark_read(overlay, &mark))
        return fail_errno(error, "cannot sync %s", overlay->path);
    moves_mark = moves_mark && mark != overlay->log_length;
    if (!file_sync(folder, overlay, moves_mark && mark == 0, error))
        return false;
    if (!moves_mark)
        return true;
    if (!fault_check("overlay.mark", NULL) ||
        !file_write_at(overlay->fd, &overlay->log_length, sizeof mark, overlay->size_bytes))
        return fail_errno(error, "cannot sync %s", overlay->path);
    fault_point("overlay.marked");
    return file_sync(folder, overlay, false, error);
}

static bool overlays_sync(const DiskFolder *folder, uint64_t end, uint64_t size_bytes,
                          bool moves_marks, GError **error)
{
    g_autoptr(GArray) numbers = disk_folder_list_overlays(folder, 0, end, error);
    for (size_t i = 0; numbers && i < numbers->len; i++) {
        g_autoptr(GError) cause = NULL;
        g_autoptr(Overlay) overlay = overlay_open_file(folder, g_array_index(numbers, uint64_t, i),
                                                       size_bytes, false, &cause);
        /* One that is missing has just gone into a durable base. */
        if (overlay ? !overlay_sync(folder, overlay, moves_marks, &cause)
                    : !g_error_matches(cause, TINE_ERROR, TINE_ERROR_FILE_MISSING)) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
    }
    return numbers && overlays_check(folder, error);
}

bool overlays_sync_sealed(const DiskFolder *folder, uint64_t end, uint64_t size_bytes,
                          GError **error)
{
    return overlays_sync(folder, end, size_bytes, false, error);
}

bool overlays_flush(const DiskFolder *folder, uint64_t size_bytes, GError **error)
{
    uint64_t writes = folder->live->writes;
    if (folder->live->durable_writes == writes)
        return overlays_check(folder, error);
    if (!overlays_sync(folder, UINT64_MAX, size_bytes, true, error))
        return false;
    /* A slower flush may lower this again, which costs no more than a needless sync. */
    folder->live->durable_writes = writes;
    return true;
}

/* The kernel may hold pages that it calls clean and never wrote. If they stayed, the disk would
 * change when they went. An error that is still to be reported concerns only unflushed writes. */
static void cache_drop(const Overlay *overlay)
{
    fdatasync(overlay->fd);
    posix_fadvise(overlay->fd, 0, 0, POSIX_FADV_DONTNEED);
}

bool overlay_recover(const DiskFolder *folder, uint64_t number, uint64_t size_bytes, GError **error)
{
    g_autoptr(Overlay) overlay = overlay_open_file(folder, number, size_bytes, false, error);
    uint64_t mark;
    if (!overlay)
        return false;
    if (folder->live)
        cache_drop(overlay);
    if (!mark_read(overlay, &mark))
        return fail_errno(error, "cannot read %s", overlay->path);
    if (mark > overlay->log_length)
        return fail(error, TINE_ERROR_DAMAGED, "%s has lost writes that were flushed",
                    overlay->path);
    if (ftruncate(overlay->fd, (off_t)log_offset(overlay, mark)) < 0)
        return fail_errno(error, "cannot recover %s", overlay->path);
    return true;
}
