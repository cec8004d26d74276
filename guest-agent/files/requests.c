#include "guest-agent/files/requests.h"

#include <fcntl.h>
#include <string.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/files/ownership.h"
#include "guest-agent/files/tree-reader.h"
#include "guest-agent/files/tree-writer.h"
#include "guest-agent/files/walk.h"
#include "guest-agent/files/watch.h"

enum {
    /* This many entries fit in one message, even with the longest names and symlinks. */
    LIST_BATCH = 48,
};

/* Stat, ListFiles and Download */

typedef struct {
    FileInfo infos[LIST_BATCH];
    char names[LIST_BATCH][NAME_MAX + 1];
    Agent__FileInfo *messages[LIST_BATCH];
} Batch;

static bool stat_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Path path = request->stat->path;
    scoped_at_path at = AT_PATH_INIT;
    if (!at_path_open(&at, path, "find", failure))
        return false;
    struct stat status;
    int flags = request->stat->follow ? 0 : AT_SYMLINK_NOFOLLOW;
    if (fstatat(at.parent, at.name, &status, flags) < 0)
        return path_fail(failure, "find", path);
    FileInfo info;
    file_info_fill(&info, at.parent, at.name, &status, path);
    return worker_send(worker, &info.message.base, failure);
}

/* Fills less than a whole batch only at the end of the folder, and then leaves errno set. */
static size_t batch_fill(Batch *batch, DIR *directory)
{
    size_t count = 0;
    for (const char *name; count < LIST_BATCH && (name = directory_next(directory));) {
        /* An entry that cannot be examined, such as a dead mount, still has a name. */
        struct stat status = {0};
        if (fstatat(dirfd(directory), name, &status, AT_SYMLINK_NOFOLLOW) < 0 && errno == ENOENT)
            continue;
        snprintf(batch->names[count], sizeof batch->names[count], "%s", name);
        file_info_fill(&batch->infos[count], dirfd(directory), name, &status,
                       path_from_text(batch->names[count]));
        batch->messages[count] = &batch->infos[count].message;
        count++;
    }
    return count;
}

static bool list_files_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Path path = request->list_files->path;
    scoped_at_path at = AT_PATH_INIT;
    if (!at_path_open(&at, path, "list", failure))
        return false;
    scoped_directory *directory = directory_open(at.parent, at.name, true);
    if (!directory)
        return path_fail(failure, "list", path);

    scoped_memory Batch *batch = allocated(malloc(sizeof *batch));
    Agent__ListFilesResponse response = AGENT__LIST_FILES_RESPONSE__INIT;
    response.entries = batch->messages;
    do {
        response.n_entries = batch_fill(batch, directory);
        if (response.n_entries < LIST_BATCH && errno)
            return path_fail(failure, "list", path);
        if (!worker_send(worker, &response.base, failure))
            return false;
    } while (response.n_entries == LIST_BATCH);
    return true;
}

static bool part_send(const Agent__TreePart *part, void *worker, Failure *failure)
{
    return worker_send(worker, &part->base, failure);
}

static bool download_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__DownloadRequest *download = request->download;
    const ReadOptions options = {download->follow, download->holes, download->attributes};
    scoped_at_path at = AT_PATH_INIT;
    return at_path_open(&at, download->path, "read", failure) &&
           tree_read(&at, download->path, options, part_send, worker, failure);
}

/* MakeDirectory, Remove and Move */

/* A failure here shows when the folder itself is made. */
static void parents_make(Path path, const Owner *owner)
{
    while (path.len > 0 && path.data[path.len - 1] == '/')
        path.len--;
    while (path.len > 0 && path.data[path.len - 1] != '/')
        path.len--;
    folder_make_all(path, owner);
}

static bool make_directory_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__MakeDirectoryRequest *make = request->make_directory;
    if (make->mode > ALLPERMS)
        return failure_set(failure, AGENT__CODE__CODE_INVALID, "%#o is not a mode", make->mode);
    Owner owner;
    if (!owner_choose(make->owner, &owner, failure))
        return false;
    if (make->parents && make->path.len <= PATH_BYTES_MAX)
        parents_make(make->path, &owner);
    scoped_at_path at = AT_PATH_INIT;
    if (!at_path_open(&at, make->path, "make", failure))
        return false;
    if (!folder_make(&at, make->mode ? make->mode : FOLDER_MODE, &owner, make->parents))
        return path_fail(failure, "make", make->path);
    return worker_send(worker, &empty_message.base, failure);
}

static bool entry_remove(const WalkEntry *entry, void *data, Failure *failure)
{
    int flags = S_ISDIR(entry->status.st_mode) ? AT_REMOVEDIR : 0;
    return unlinkat(entry->parent, entry->name, flags) == 0 || errno == ENOENT ||
           path_fail(failure, "remove", entry->path);
}

static bool tree_remove(const AtPath *top, Path path, Failure *failure)
{
    const Visitor visitor = {.verb = "remove", .after = entry_remove};
    return walk(top, path, &visitor, NULL, failure);
}

/* Refuses "/", "." and "..", which could be emptied but never removed. */
static bool at_path_open_removable(AtPath *at, Path path, const char *verb, Failure *failure)
{
    if (!at_path_open(at, path, verb, failure))
        return false;
    errno = EINVAL;
    return (strcmp(at->name, ".") != 0 && strcmp(at->name, "..") != 0) ||
           path_fail(failure, verb, path);
}

static bool remove_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Path path = request->remove->path;
    scoped_at_path at = AT_PATH_INIT;
    if (!at_path_open_removable(&at, path, "remove", failure))
        return false;
    if (request->remove->recursive) {
        if (!tree_remove(&at, path, failure))
            return false;
    } else if (unlinkat(at.parent, at.name, 0) < 0 &&
               (errno != EISDIR || unlinkat(at.parent, at.name, AT_REMOVEDIR) < 0)) {
        return path_fail(failure, "remove", path);
    }
    return worker_send(worker, &empty_message.base, failure);
}

static bool move_fail(const Agent__MoveRequest *move, Failure *failure)
{
    return failure_from_errno(failure, "cannot move '%.*s' to '%.*s'",
                              PATH_TEXT(path_shorten(move->source)), PATH_TEXT(move->destination));
}

static bool tree_copy(const AtPath *source, const AtPath *copy, const Agent__MoveRequest *move,
                      Failure *failure)
{
    scoped(tree_writer_free) TreeWriter *writer =
        tree_writer_new(copy, move->destination, (WriteOptions){0});
    const ReadOptions options = {.holes = true, .attributes = true};
    Agent__UploadResponse totals;
    return tree_read(source, move->source, options, tree_writer_take, writer, failure) &&
           tree_writer_finish(writer, &totals, failure);
}

/* Whether `folder` is the source or lies below it, as a mount within it may. */
static bool source_contains(const AtPath *source, int folder)
{
    struct stat top;
    struct stat below = {0};
    struct stat here;
    if (fstatat(source->parent, source->name, &top, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    scoped_fd current = fcntl(folder, F_DUPFD_CLOEXEC, 0);
    for (; fstat(current, &here) == 0 && !status_is_same_file(&here, &below); below = here) {
        if (status_is_same_file(&here, &top))
            return true;
        scoped_fd previous = current;
        current = openat(previous, "..", O_PATH | O_CLOEXEC);
    }
    return false;
}

/* The destination appears whole or not at all, and only then does the source go. */
static bool move_by_copy(const AtPath *source, const AtPath *destination,
                         const Agent__MoveRequest *move, Failure *failure)
{
    if (source_contains(source, destination->parent)) {
        errno = EINVAL;
        return move_fail(move, failure);
    }
    AtPath copy = {.parent = destination->parent};
    temporary_name_generate(copy.name);
    if (tree_copy(source, &copy, move, failure) &&
        (renameat(copy.parent, copy.name, destination->parent, destination->name) == 0 ||
         move_fail(move, failure)))
        return tree_remove(source, move->source, failure);
    tree_remove(&copy, move->destination, &(Failure){0});
    return false;
}

static bool move_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__MoveRequest *move = request->move;
    scoped_at_path source = AT_PATH_INIT;
    scoped_at_path destination = AT_PATH_INIT;
    if (!at_path_open_removable(&source, move->source, "move", failure) ||
        !at_path_open_removable(&destination, move->destination, "move to", failure))
        return false;
    if (renameat(source.parent, source.name, destination.parent, destination.name) < 0 &&
        !(errno == EXDEV ? move_by_copy(&source, &destination, move, failure)
                         : move_fail(move, failure)))
        return false;
    return worker_send(worker, &empty_message.base, failure);
}

/* Upload and Install */

static bool tree_receive(Worker *worker, Path path, WriteOptions options, Failure *failure)
{
    scoped_at_path top = AT_PATH_INIT;
    if (!at_path_open(&top, path, "write", failure))
        return false;
    scoped(tree_writer_free) TreeWriter *writer = tree_writer_new(&top, path, options);
    for (;;) {
        const Agent__TreePart *part;
        if (!worker_receive(worker, &agent__tree_part__descriptor, (const void **)&part, failure))
            return false;
        if (!part)
            break;
        if (!tree_writer_take(part, writer, failure))
            return false;
    }
    Agent__UploadResponse totals = AGENT__UPLOAD_RESPONSE__INIT;
    return tree_writer_finish(writer, &totals, failure) &&
           worker_send(worker, &totals.base, failure);
}

static bool upload_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__UploadDestination *upload = request->upload;
    Owner owner;
    return owner_choose(upload->owner, &owner, failure) &&
           tree_receive(worker, upload->path, (WriteOptions){&owner, upload->keep_attributes},
                        failure);
}

static bool install_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__Install *install = request->install;
    Owner owner;
    if (!owner_find(install->owner, &owner, failure))
        return false;
    if (!folder_make_all(install->folder, &owner))
        return path_fail(failure, "make", install->folder);
    return tree_receive(worker, install->folder, (WriteOptions){.owner = &owner}, failure);
}

const Handler file_handlers[] = {
    {AGENT__REQUEST__KIND_STAT, .work = stat_work},
    {AGENT__REQUEST__KIND_LIST_FILES, .work = list_files_work},
    {AGENT__REQUEST__KIND_MAKE_DIRECTORY, .work = make_directory_work},
    {AGENT__REQUEST__KIND_MOVE, .work = move_work},
    {AGENT__REQUEST__KIND_REMOVE, .work = remove_work},
    {AGENT__REQUEST__KIND_DOWNLOAD, .work = download_work},
    {AGENT__REQUEST__KIND_DOWNLOAD_WITH_EXTRAS, .work = download_work},
    {AGENT__REQUEST__KIND_UPLOAD, .work = upload_work},
    {AGENT__REQUEST__KIND_WATCH, .work = watch_work},
    {AGENT__REQUEST__KIND_INSTALL, .work = install_work},
    {0},
};
