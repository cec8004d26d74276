/* The requests that take a tree from the host. */
#include "guest-agent/core/scope.h"
#include "guest-agent/files/folder.h"
#include "guest-agent/files/requests.h"
#include "guest-agent/files/tree-writer.h"

/* `owner` may be NULL. */
static bool tree_receive(Worker *worker, Path path, const User *owner, Failure *failure)
{
    scoped_place top = PLACE_INIT;
    if (!place_open(&top, path, "write", failure))
        return false;
    scoped(tree_writer_free) TreeWriter *writer =
        tree_writer_new(&top, path, owner ? TREE_EXACT : TREE_UPLOAD);
    for (;;) {
        const Agent__TreePart *part;
        if (!worker_receive(worker, &agent__tree_part__descriptor, (const void **)&part, failure))
            return false;
        if (!part)
            break;
        if (owner && part->part_case == AGENT__TREE_PART__PART_ENTRY) {
            part->entry->uid = owner->uid;
            part->entry->gid = owner->gid;
        }
        if (!tree_writer_take(part, writer, failure))
            return false;
    }
    Agent__UploadResponse totals = AGENT__UPLOAD_RESPONSE__INIT;
    return tree_writer_finish(writer, &totals, failure) &&
           worker_send(worker, &totals.base, failure);
}

bool upload_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    return tree_receive(worker, request->upload->path, NULL, failure);
}

/* The loop looks users up too, and only one thread at a time may. */
static bool owner_find(const char *name, User *owner, Failure *failure)
{
    pthread_mutex_lock(&loop_mutex);
    bool found = user_find(name, USER_PASSWD_FILE, USER_GROUP_FILE, owner, failure);
    pthread_mutex_unlock(&loop_mutex);
    return found;
}

bool install_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__Install *install = request->install;
    scoped(user_clear) User owner = {0};
    if (!owner_find(install->owner, &owner, failure))
        return false;
    if (!folder_make_all(install->folder, &owner))
        return path_fail(failure, "make", install->folder);
    return tree_receive(worker, install->folder, &owner, failure);
}
