#include "guest-agent/boot/leftovers.h"

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/files/folder.h"
#include "guest-agent/files/tree-reader.h"
#include "guest-agent/files/tree-writer.h"

#define TMPFILES "/run/tmpfiles.d"
#define UNITS "/run/systemd/system"

/* A socket that was left behind has nobody listening. */
static bool take_all_but_sockets(const Agent__TreePart *part, void *writer, Failure *failure)
{
    return (part->part_case == AGENT__TREE_PART__PART_ENTRY &&
            part->entry->type == AGENT__FILE_TYPE__FILE_TYPE_OTHER) ||
           tree_writer_take(part, writer, failure);
}

bool leftovers_copy_run(int folder, Failure *failure)
{
    const Path path = path_from_text("/run");
    scoped_place copy = PLACE_INIT;
    if (!place_open(&copy, path, "write", failure))
        return false;
    scoped(tree_writer_free) TreeWriter *writer = tree_writer_new(&copy, path, (WriteOptions){0});
    const ReadOptions options = {.holes = true};
    Agent__UploadResponse totals;
    return tree_read(&(Place){folder, "."}, path, options, take_all_but_sockets, writer, failure) &&
           tree_writer_finish(writer, &totals, failure);
}

bool leftovers_keep_tmp(Failure *failure)
{
    return (folder_make_all(path_from_text(TMPFILES), NULL) &&
            text_file_write(TMPFILES "/tmp.conf", "d /tmp 1777 root root -\n") &&
            folder_make_all(path_from_text(UNITS), NULL) &&
            symlink("/dev/null", UNITS "/tmp.mount") == 0) ||
           failure_from_errno(failure, "cannot keep systemd from emptying /tmp");
}
