/* Memory does not grow with the tree. A folder gets its mode and time as it is made, which does not
 * hinder root, and gets its time back whenever the writer has added to it and moves on. */
#include "guest-agent/files/tree-writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

enum {
    NS_PER_S = 1000 * 1000 * 1000,
};

struct TreeWriter {
    const Place *top;
    Path top_path;
    TreePurpose purpose;
    int top_folder;
    bool top_existed;
    uint64_t entries;
    uint64_t size_bytes;

    /* The latest entry. Its `path` and `link_target` are not kept. */
    Agent__FileInfo info;
    PathBuffer path; /* for messages */
    Place place;
    struct timespec parent_time; /* UTIME_OMIT if it is not to be given back */
    PathBuffer parent;           /* relative to the top */
    char passing_name[NAME_MAX + 1];
    int file;
};

void passing_name_generate(char name[NAME_MAX + 1])
{
    uint64_t number = 0;
    if (getrandom(&number, sizeof number, GRND_INSECURE) < 0)
        number = gettid();
    snprintf(name, NAME_MAX + 1, ".tine-%016" PRIx64, number);
}

TreeWriter *tree_writer_new(const Place *top, Path path, TreePurpose purpose)
{
    TreeWriter *writer = allocated(malloc(sizeof *writer));
    *writer = (TreeWriter){
        .top = top,
        .top_path = path,
        .purpose = purpose,
        .top_folder = -1,
        .place = PLACE_INIT,
        .parent_time.tv_nsec = UTIME_OMIT,
        .file = -1,
    };
    return writer;
}

static bool time_set(int parent, const char *name, struct timespec modified, int flags)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, modified};
    return utimensat(parent, name, times, flags) == 0;
}

static void writer_leave_parent(TreeWriter *writer)
{
    if (writer->place.parent >= 0)
        time_set(writer->place.parent, ".", writer->parent_time, 0);
    writer->parent_time.tv_nsec = UTIME_OMIT;
    place_close(&writer->place);
}

void tree_writer_free(TreeWriter **pointer)
{
    TreeWriter *writer = *pointer;
    descriptor_close(&writer->file);
    if (*writer->passing_name)
        unlinkat(writer->place.parent, writer->passing_name, 0);
    writer_leave_parent(writer);
    descriptor_close(&writer->top_folder);
    path_buffer_clear(&writer->path);
    path_buffer_clear(&writer->parent);
    free(writer);
}

static bool writer_fail(const TreeWriter *writer, Failure *failure)
{
    return path_fail(failure, "write", writer->path.path);
}

/* Changing the owner clears the set-id bits, so it comes first. */
static bool writer_set_attributes(const TreeWriter *writer, const char *name)
{
    const Agent__FileInfo *info = &writer->info;
    int parent = writer->place.parent;
    int flags = info->type == AGENT__FILE_TYPE__FILE_TYPE_SYMLINK ? AT_SYMLINK_NOFOLLOW : 0;
    if (writer->purpose == TREE_EXACT && fchownat(parent, name, info->uid, info->gid, flags) < 0)
        return false;
    if (!flags && fchmodat(parent, name, info->mode & ALLPERMS, 0) < 0)
        return false;
    return time_set(parent, name, (struct timespec){info->modified_unix_s, info->modified_ns},
                    flags);
}

/* Gives the latest entry its name, if it has yet to get it. */
static bool writer_complete_entry(TreeWriter *writer, Failure *failure)
{
    if (!*writer->passing_name)
        return true;
    int parent = writer->place.parent;
    bool is_link = writer->info.type == AGENT__FILE_TYPE__FILE_TYPE_HARD_LINK;
    if ((writer->file >= 0 && close(descriptor_take(&writer->file)) < 0) ||
        (!is_link && !writer_set_attributes(writer, writer->passing_name)) ||
        renameat(parent, writer->passing_name, parent, writer->place.name) < 0)
        return writer_fail(writer, failure);
    /* Renaming one of a file's names to another does nothing. */
    if (is_link)
        unlinkat(parent, writer->passing_name, 0);
    *writer->passing_name = '\0';
    return true;
}

static bool path_is_below_top(Path path)
{
    const char *end = (const char *)path.data + path.len;
    for (const char *name = (const char *)path.data; path.len > 0;) {
        const char *slash = memchr(name, '/', end - name);
        size_t length = (slash ? slash : end) - name;
        if (length <= 2 && strncmp(name, "..", length) == 0)
            return false;
        if (!slash)
            return !memchr(path.data, '\0', path.len);
        name = slash + 1;
    }
    return false;
}

/* Entries mostly come folder by folder, so the latest parent stays open. */
static bool writer_move_to(TreeWriter *writer, Path path)
{
    const uint8_t *slash = memrchr(path.data, '/', path.len);
    const Path parent = {slash ? slash - path.data + 1 : 0, path.data};
    const Path name = {path.len - parent.len, path.data + parent.len};
    if (writer->place.parent >= 0 && path_equal(parent, writer->parent.path) &&
        name.len <= NAME_MAX) {
        *(char *)mempcpy(writer->place.name, name.data, name.len) = '\0';
        return true;
    }

    writer_leave_parent(writer);
    struct stat status;
    if (!place_open_at(&writer->place, writer->top_folder, path) ||
        fstat(writer->place.parent, &status) < 0)
        return false;
    if (parent.len > 0 || !writer->top_existed)
        writer->parent_time = status.st_mtim;
    writer->parent.path.len = 0;
    path_buffer_join(&writer->parent, parent);
    return true;
}

/* A symlink to a folder counts as that folder, as /lib must. A top that exists is left as it is, so
 * that a copy into /tmp does not change the mode of /tmp. */
static bool writer_make_folder(TreeWriter *writer, bool is_top)
{
    const Place *place = &writer->place;
    bool existed = mkdirat(place->parent, place->name, 0700) < 0;
    if (existed && errno != EEXIST)
        return false;
    scoped_fd folder = openat(place->parent, place->name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || (!(is_top && existed) && !writer_set_attributes(writer, place->name)))
        return false;
    if (is_top) {
        writer->top_folder = descriptor_take(&folder);
        writer->top_existed = existed;
        writer_leave_parent(writer);
    }
    return true;
}

static bool writer_make_symlink(TreeWriter *writer, Path target)
{
    char text[PATH_MAX];
    errno = target.len >= sizeof text ? ENAMETOOLONG : EINVAL;
    return snprintf(text, sizeof text, "%.*s", PATH_TEXT(target)) == (int)target.len &&
           target.len > 0 && target.len < sizeof text &&
           symlinkat(text, writer->place.parent, writer->passing_name) == 0;
}

static bool writer_make_hard_link(TreeWriter *writer, Path target)
{
    scoped_place original = PLACE_INIT;
    errno = EINVAL;
    return writer->top_folder >= 0 && path_is_below_top(target) &&
           place_open_at(&original, writer->top_folder, target) &&
           linkat(original.parent, original.name, writer->place.parent, writer->passing_name, 0) ==
               0;
}

/* For all but a folder. Fails with errno set. */
static bool writer_make_leaf(TreeWriter *writer, const Agent__FileInfo *entry)
{
    int parent = writer->place.parent;
    passing_name_generate(writer->passing_name);
    switch (entry->type) {
    case AGENT__FILE_TYPE__FILE_TYPE_FILE:
        writer->file =
            openat(parent, writer->passing_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        return writer->file >= 0;
    case AGENT__FILE_TYPE__FILE_TYPE_SYMLINK:
        return writer_make_symlink(writer, entry->link_target);
    case AGENT__FILE_TYPE__FILE_TYPE_HARD_LINK:
        return writer_make_hard_link(writer, entry->link_target);
    case AGENT__FILE_TYPE__FILE_TYPE_FIFO:
        return mkfifoat(parent, writer->passing_name, 0600) == 0;
    default:
        errno = EINVAL;
        return false;
    }
}

static bool writer_check_entry(const TreeWriter *writer, const Agent__FileInfo *entry,
                               Failure *failure)
{
    const char *fault = NULL;
    if (writer->entries == 0 && entry->path.len > 0)
        fault = "the first entry of a tree is its top, whose path is empty";
    else if (writer->entries > 0 && !path_is_below_top(entry->path))
        fault = "an entry's path must lead down from the top of its tree";
    else if (writer->entries > 0 && writer->top_folder < 0)
        fault = "the top of the tree is not a folder";
    else if (entry->modified_ns >= NS_PER_S)
        fault = "its time has too many nanoseconds";
    else if (entry->type == AGENT__FILE_TYPE__FILE_TYPE_UNSPECIFIED)
        fault = "it has no type";
    else if (entry->type == AGENT__FILE_TYPE__FILE_TYPE_OTHER &&
             (writer->purpose == TREE_EXACT || writer->entries == 0))
        fault = "sockets and devices cannot be copied";
    return !fault || failure_set(failure, AGENT__CODE__CODE_INVALID, "cannot write '%.*s': %s",
                                 PATH_TEXT(path_shorten(writer->path.path)), fault);
}

static bool writer_begin_entry(TreeWriter *writer, const Agent__FileInfo *entry, Failure *failure)
{
    writer->path.path.len = 0;
    path_buffer_join(&writer->path, writer->top_path);
    path_buffer_join(&writer->path, entry->path);
    if (!writer_check_entry(writer, entry, failure))
        return false;
    if (entry->type == AGENT__FILE_TYPE__FILE_TYPE_OTHER)
        return true;

    writer->info = *entry;
    bool is_top = writer->entries++ == 0;
    if (is_top) {
        writer->place = *writer->top;
        writer->place.parent = fcntl(writer->top->parent, F_DUPFD_CLOEXEC, 0);
    } else if (!writer_move_to(writer, entry->path)) {
        return writer_fail(writer, failure);
    }
    bool made = entry->type == AGENT__FILE_TYPE__FILE_TYPE_DIRECTORY
                    ? writer_make_folder(writer, is_top)
                    : writer_make_leaf(writer, entry);
    return made || writer_fail(writer, failure);
}

bool tree_writer_take(const Agent__TreePart *part, void *data, Failure *failure)
{
    TreeWriter *writer = data;
    if (part->part_case == AGENT__TREE_PART__PART_ENTRY)
        return writer_complete_entry(writer, failure) &&
               writer_begin_entry(writer, part->entry, failure);
    if (part->part_case != AGENT__TREE_PART__PART_DATA || writer->file < 0)
        return failure_set(failure, AGENT__CODE__CODE_INVALID,
                           "each part of a tree must be an entry, or data after that of a file");
    writer->size_bytes += part->data.len;
    return descriptor_write(writer->file, part->data.data, part->data.len) ||
           writer_fail(writer, failure);
}

bool tree_writer_finish(TreeWriter *writer, Agent__UploadResponse *totals, Failure *failure)
{
    if (writer->entries == 0)
        return failure_set(failure, AGENT__CODE__CODE_INVALID, "the tree has no entries");
    if (!writer_complete_entry(writer, failure))
        return false;
    writer_leave_parent(writer);
    totals->entries = writer->entries;
    totals->size_bytes = writer->size_bytes;
    return true;
}
