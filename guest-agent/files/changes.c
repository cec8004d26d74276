/* The requests that change files. */
#include <fcntl.h>
#include <string.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/files/folder.h"
#include "guest-agent/files/requests.h"
#include "guest-agent/files/tree-reader.h"
#include "guest-agent/files/tree-writer.h"
#include "guest-agent/files/walk.h"

/* A failure here shows when the folder itself is made. */
static void parents_make(Path path, const Owner *owner)
{
    while (path.len > 0 && path.data[path.len - 1] == '/')
        path.len--;
    while (path.len > 0 && path.data[path.len - 1] != '/')
        path.len--;
    folder_make_all(path, owner);
}

bool make_directory_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__MakeDirectoryRequest *make = request->make_directory;
    if (make->mode > ALLPERMS)
        return failure_set(failure, AGENT__CODE__CODE_INVALID, "%#o is not a mode", make->mode);
    Owner owner;
    if (!owner_choose(make->owner, &owner, failure))
        return false;
    if (make->parents && make->path.len <= PATH_BYTES_MAX)
        parents_make(make->path, &owner);
    scoped_place place = PLACE_INIT;
    if (!place_open(&place, make->path, "make", failure))
        return false;
    if (!folder_make(&place, make->mode ? make->mode : FOLDER_MODE, &owner, make->parents))
        return path_fail(failure, "make", make->path);
    return worker_send(worker, &empty_message.base, failure);
}

static bool entry_remove(const WalkEntry *entry, void *data, Failure *failure)
{
    int flags = S_ISDIR(entry->status.st_mode) ? AT_REMOVEDIR : 0;
    return unlinkat(entry->parent, entry->name, flags) == 0 || errno == ENOENT ||
           path_fail(failure, "remove", entry->path);
}

static bool tree_remove(const Place *top, Path path, Failure *failure)
{
    const Visitor visitor = {.verb = "remove", .after = entry_remove};
    return walk(top, path, &visitor, NULL, failure);
}

/* Refuses "/", "." and "..", which could be emptied but never removed. */
static bool place_open_named(Place *place, Path path, const char *verb, Failure *failure)
{
    if (!place_open(place, path, verb, failure))
        return false;
    errno = EINVAL;
    return (strcmp(place->name, ".") != 0 && strcmp(place->name, "..") != 0) ||
           path_fail(failure, verb, path);
}

bool remove_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Path path = request->remove->path;
    scoped_place place = PLACE_INIT;
    if (!place_open_named(&place, path, "remove", failure))
        return false;
    if (request->remove->recursive) {
        if (!tree_remove(&place, path, failure))
            return false;
    } else if (unlinkat(place.parent, place.name, 0) < 0 &&
               (errno != EISDIR || unlinkat(place.parent, place.name, AT_REMOVEDIR) < 0)) {
        return path_fail(failure, "remove", path);
    }
    return worker_send(worker, &empty_message.base, failure);
}

static bool move_fail(const Agent__MoveRequest *move, Failure *failure)
{
    return failure_from_errno(failure, "cannot move '%.*s' to '%.*s'",
                              PATH_TEXT(path_shorten(move->source)), PATH_TEXT(move->destination));
}

static bool tree_copy(const Place *source, const Place *copy, const Agent__MoveRequest *move,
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
static bool source_contains(const Place *source, int folder)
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
static bool move_by_copy(const Place *source, const Place *destination,
                         const Agent__MoveRequest *move, Failure *failure)
{
    if (source_contains(source, destination->parent)) {
        errno = EINVAL;
        return move_fail(move, failure);
    }
    Place copy = {.parent = destination->parent};
    passing_name_generate(copy.name);
    if (tree_copy(source, &copy, move, failure) &&
        (renameat(copy.parent, copy.name, destination->parent, destination->name) == 0 ||
         move_fail(move, failure)))
        return tree_remove(source, move->source, failure);
    tree_remove(&copy, move->destination, &(Failure){0});
    return false;
}

bool move_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__MoveRequest *move = request->move;
    scoped_place source = PLACE_INIT;
    scoped_place destination = PLACE_INIT;
    if (!place_open_named(&source, move->source, "move", failure) ||
        !place_open_named(&destination, move->destination, "move to", failure))
        return false;
    if (renameat(source.parent, source.name, destination.parent, destination.name) < 0 &&
        !(errno == EXDEV ? move_by_copy(&source, &destination, move, failure)
                         : move_fail(move, failure)))
        return false;
    return worker_send(worker, &empty_message.base, failure);
}
