/* Each watched folder has an inotify watch, called a mark here as it is in the kernel. The top's
 * parent is watched too: inotify follows files and not names, so only there can it be seen that the
 * top was replaced, or was removed while still in use. Events wait in the kernel's queue while the
 * host is slow, and that reports its own overflow. */
#include "guest-agent/files/watch.h"

#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <sys/inotify.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/files/walk.h"

enum {
    ADDITIONS = IN_CREATE | IN_MOVED_TO,
    REMOVALS = IN_DELETE | IN_MOVED_FROM,
    MODIFICATIONS = IN_MODIFY | IN_ATTRIB,
    EVENTS = ADDITIONS | REMOVALS | MODIFICATIONS | IN_MOVE_SELF | IN_EXCL_UNLINK,
};

/* A watched file or folder. */
typedef struct Mark {
    int descriptor;
    PathBuffer path;
    LIST_ENTRY(Mark) in_watch;
} Mark;

typedef struct {
    Worker *worker;
    const Agent__WatchRequest *request;
    AtPath top;
    struct stat top_status;
    int inotify;
    int parent_descriptor;
    int top_descriptor;
    LIST_HEAD(, Mark) marks;
    void *marks_by_descriptor;
    bool reports_existing; /* what is found in a new folder */
    bool gone;
} Watch;

static int mark_compare(const void *first, const void *second)
{
    return ((const Mark *)first)->descriptor - ((const Mark *)second)->descriptor;
}

static Mark *watch_find(Watch *watch, int descriptor)
{
    Mark **found =
        tfind(&(Mark){.descriptor = descriptor}, &watch->marks_by_descriptor, mark_compare);
    return found ? *found : NULL;
}

static void watch_unmark(Watch *watch, Mark *mark)
{
    inotify_rm_watch(watch->inotify, mark->descriptor);
    tdelete(mark, &watch->marks_by_descriptor, mark_compare);
    LIST_REMOVE(mark, in_watch);
    path_buffer_clear(&mark->path);
    free(mark);
}

static bool path_is_within(Path path, Path folder)
{
    return path.len >= folder.len && path_equal((Path){folder.len, path.data}, folder) &&
           (path.len == folder.len || path.data[folder.len] == '/');
}

/* Those in `*folder`, or all if it is NULL. */
static void watch_unmark_within(Watch *watch, const Path *folder)
{
    for (Mark *mark = LIST_FIRST(&watch->marks), *next; mark; mark = next) {
        next = LIST_NEXT(mark, in_watch);
        if (!folder || path_is_within(mark->path.path, *folder))
            watch_unmark(watch, mark);
    }
}

static void watch_clear(Watch *watch)
{
    watch_unmark_within(watch, NULL);
    at_path_close(&watch->top);
}

static bool watch_report(Watch *watch, Agent__FileChange change, Path path, Failure *failure)
{
    Agent__FileEvent event = AGENT__FILE_EVENT__INIT;
    event.change = path.len > PATH_BYTES_MAX ? AGENT__FILE_CHANGE__FILE_CHANGE_OVERFLOW : change;
    event.path = path.len > PATH_BYTES_MAX ? watch->request->path : path;
    return worker_send(watch->worker, &event.base, failure);
}

/* inotify has no *at() call. */
static int inotify_add_at(int inotify, int parent, const char *name, uint32_t events)
{
    char path[64 + NAME_MAX];
    snprintf(path, sizeof path, "/proc/self/fd/%d/%s", parent, name);
    return inotify_add_watch(inotify, path, events | IN_MASK_ADD);
}

/* Returns the mark's descriptor, or -1 with errno set. */
static int watch_mark(Watch *watch, int parent, const char *name, Path path, uint32_t flags)
{
    int descriptor = inotify_add_at(watch->inotify, parent, name, EVENTS | flags);
    if (descriptor < 0)
        return -1;
    Mark *mark = watch_find(watch, descriptor);
    if (!mark) {
        mark = allocated(calloc(1, sizeof *mark));
        mark->descriptor = descriptor;
        allocated(tsearch(mark, &watch->marks_by_descriptor, mark_compare));
        LIST_INSERT_HEAD(&watch->marks, mark, in_watch);
    }
    mark->path.path.len = 0;
    path_buffer_join(&mark->path, path);
    return descriptor;
}

static bool mark_fail(Path path, Failure *failure)
{
    if (errno != ENOSPC)
        return path_fail(failure, "watch", path);
    return failure_set(failure, AGENT__CODE__CODE_EXHAUSTED,
                       "cannot watch '%.*s': raise the VM's fs.inotify.max_user_watches",
                       PATH_TEXT(path_shorten(path)));
}

/* A folder is marked before it is read, so what arrives meanwhile is at worst reported twice. */
static bool watch_visit(const WalkEntry *entry, void *data, Failure *failure)
{
    Watch *watch = data;
    if (watch->reports_existing && entry->relative.len > 0 &&
        !watch_report(watch, AGENT__FILE_CHANGE__FILE_CHANGE_CREATED, entry->path, failure))
        return false;
    if (!S_ISDIR(entry->status.st_mode))
        return true;
    return watch_mark(watch, entry->parent, entry->name, entry->path, IN_ONLYDIR) >= 0 ||
           errno != ENOSPC || mark_fail(entry->path, failure);
}

/* Fails only if inotify has no more watches to give. A folder that cannot be read has been removed,
 * and an event will report that. */
static bool watch_mark_below(Watch *watch, Path path, bool follow, Failure *failure)
{
    const Visitor visitor = {
        .verb = "watch", .follow = follow, .before = watch_visit, .lenient = true};
    scoped_at_path at = AT_PATH_INIT;
    return !watch->request->recursive || !at_path_open(&at, path, "watch", failure) ||
           walk(&at, path, &visitor, watch, failure) ||
           failure->code != AGENT__CODE__CODE_EXHAUSTED;
}

static bool watch_mark_top(Watch *watch, Failure *failure)
{
    const Path path = watch->request->path;
    watch->top_descriptor = watch_mark(watch, watch->top.parent, watch->top.name, path, 0);
    if (watch->top_descriptor < 0)
        return mark_fail(path, failure);
    return watch_mark_below(watch, path, true, failure);
}

/* A new file may reuse the inode number of the old one, so the caller says if it knows that the top
 * was `replaced`. */
static bool watch_check_top(Watch *watch, bool replaced, Failure *failure)
{
    const Path path = watch->request->path;
    struct stat status;
    watch->gone = fstatat(watch->top.parent, watch->top.name, &status, 0) < 0;
    if (watch->gone)
        return watch_report(watch, AGENT__FILE_CHANGE__FILE_CHANGE_REMOVED, path, failure);
    if (!replaced && status_is_same_file(&status, &watch->top_status))
        return true;
    watch->top_status = status;
    watch_unmark_within(watch, NULL);
    return watch_mark_top(watch, failure) &&
           watch_report(watch, AGENT__FILE_CHANGE__FILE_CHANGE_CREATED, path, failure);
}

static bool watch_handle_entry(Watch *watch, const Mark *mark, const struct inotify_event *event,
                               Failure *failure)
{
    scoped(path_buffer_clear) PathBuffer buffer = {0};
    path_buffer_join(&buffer, mark->path.path);
    path_buffer_join(&buffer, path_from_text(event->name));
    const Path path = buffer.path;
    if (event->mask & ADDITIONS)
        return watch_report(watch, AGENT__FILE_CHANGE__FILE_CHANGE_CREATED, path, failure) &&
               (!(event->mask & IN_ISDIR) || watch_mark_below(watch, path, false, failure));
    if (event->mask & IN_MOVED_FROM && event->mask & IN_ISDIR)
        watch_unmark_within(watch, &path);
    return watch_report(watch,
                        event->mask & REMOVALS ? AGENT__FILE_CHANGE__FILE_CHANGE_REMOVED
                                               : AGENT__FILE_CHANGE__FILE_CHANGE_MODIFIED,
                        path, failure);
}

/* Folders may have come unseen, so the tree is marked again. */
static bool watch_handle_overflow(Watch *watch, Failure *failure)
{
    const Path path = watch->request->path;
    watch->reports_existing = false;
    bool marked = watch_mark_below(watch, path, true, failure);
    watch->reports_existing = true;
    return marked && watch_report(watch, AGENT__FILE_CHANGE__FILE_CHANGE_OVERFLOW, path, failure) &&
           watch_check_top(watch, false, failure);
}

static bool watch_handle(Watch *watch, const struct inotify_event *event, Failure *failure)
{
    if (event->mask & IN_Q_OVERFLOW)
        return watch_handle_overflow(watch, failure);
    Mark *mark = watch_find(watch, event->wd);
    if (!mark && event->wd == watch->parent_descriptor && event->len > 0 &&
        strcmp(event->name, watch->top.name) == 0)
        return watch_check_top(watch, false, failure);
    if (!mark)
        return true;
    if (event->len > 0)
        return watch_handle_entry(watch, mark, event, failure);

    bool is_top = event->wd == watch->top_descriptor;
    if (event->mask & IN_IGNORED)
        watch_unmark(watch, mark);
    if (is_top && event->mask & MODIFICATIONS)
        return watch_report(watch, AGENT__FILE_CHANGE__FILE_CHANGE_MODIFIED, watch->request->path,
                            failure);
    return !is_top || watch_check_top(watch, event->mask & IN_IGNORED, failure);
}

static bool watch_run(Watch *watch, Failure *failure)
{
    _Alignas(struct inotify_event) char events[16 * 1024];
    while (!watch->gone) {
        ssize_t size = read(watch->inotify, events, sizeof events);
        if (!worker_pause(watch->worker, size < 0 ? -1 : 0, failure))
            return false;
        for (ssize_t offset = 0; offset < size && !watch->gone;) {
            const struct inotify_event *event = (const struct inotify_event *)(events + offset);
            if (!watch_handle(watch, event, failure))
                return false;
            offset += (ssize_t)(sizeof *event + event->len);
        }
    }
    return true;
}

bool watch_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Path path = request->watch->path;
    scoped(watch_clear)
        Watch watch = {.worker = worker, .request = request->watch, .top = AT_PATH_INIT};
    if (!at_path_open(&watch.top, path, "watch", failure))
        return false;
    watch.inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watch.inotify < 0)
        return path_fail(failure, "watch", path);
    worker_watch(worker, watch.inotify);

    watch.parent_descriptor =
        inotify_add_at(watch.inotify, watch.top.parent, ".", ADDITIONS | REMOVALS);
    if (fstatat(watch.top.parent, watch.top.name, &watch.top_status, 0) < 0)
        return path_fail(failure, "watch", path);
    if (!watch_mark_top(&watch, failure))
        return false;
    watch.reports_existing = true;
    return watch_report(&watch, AGENT__FILE_CHANGE__FILE_CHANGE_WATCHING, path, failure) &&
           watch_run(&watch, failure);
}
