/* The requests that take a tree from the host. */
#include "guest-agent/core/scope.h"
#include "guest-agent/files/folder.h"
#include "guest-agent/files/requests.h"
#include "guest-agent/files/tree-writer.h"

static bool tree_receive(Worker *worker, Path path, WriteOptions options, Failure *failure)
{
    scoped_place top = PLACE_INIT;
    if (!place_open(&top, path, "write", failure))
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

bool upload_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__UploadDestination *upload = request->upload;
    Owner owner;
    return owner_choose(upload->owner, &owner, failure) &&
           tree_receive(worker, upload->path, (WriteOptions){&owner, upload->keep_attributes},
                        failure);
}

bool install_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__Install *install = request->install;
    Owner owner;
    if (!owner_find(install->owner, &owner, failure))
        return false;
    if (!folder_make_all(install->folder, &owner))
        return path_fail(failure, "make", install->folder);
    return tree_receive(worker, install->folder, (WriteOptions){.owner = &owner}, failure);
}
