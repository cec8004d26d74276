/* The requests that only read. */
#include <fcntl.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/files/info.h"
#include "guest-agent/files/requests.h"
#include "guest-agent/files/tree-reader.h"
#include "guest-agent/files/walk.h"

enum {
    /* So many of the longest names and symlinks fit in a message. */
    LIST_BATCH = 48,
};

typedef struct {
    Info infos[LIST_BATCH];
    char names[LIST_BATCH][NAME_MAX + 1];
    Agent__FileInfo *messages[LIST_BATCH];
} Batch;

bool stat_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Path path = request->stat->path;
    scoped_place place = PLACE_INIT;
    if (!place_open(&place, path, "find", failure))
        return false;
    struct stat status;
    int flags = request->stat->follow ? 0 : AT_SYMLINK_NOFOLLOW;
    if (fstatat(place.parent, place.name, &status, flags) < 0)
        return path_fail(failure, "find", path);
    Info info;
    info_fill(&info, place.parent, place.name, &status, path);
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
        info_fill(&batch->infos[count], dirfd(directory), name, &status,
                  path_from_text(batch->names[count]));
        batch->messages[count] = &batch->infos[count].message;
        count++;
    }
    return count;
}

bool list_files_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Path path = request->list_files->path;
    scoped_place place = PLACE_INIT;
    if (!place_open(&place, path, "list", failure))
        return false;
    scoped_directory *directory = directory_open(place.parent, place.name, true);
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

bool download_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__DownloadRequest *download = request->download;
    const ReadOptions options = {download->follow, download->holes, download->attributes};
    scoped_place place = PLACE_INIT;
    return place_open(&place, download->path, "read", failure) &&
           tree_read(&place, download->path, options, part_send, worker, failure);
}
