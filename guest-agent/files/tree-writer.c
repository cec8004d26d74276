/* The writer remembers only the latest entry, so its memory does not grow with the tree. A folder
 * therefore gets its mode and time as soon as it is made; a read-only mode does not hinder root.
 * Adding entries changes that time, so it is restored whenever the writer moves to another folder.
 *
 * Changing a file's owner or content clears its set-id bits and capabilities. So it gets its owner
 * as it is made, then its content, its extended attributes and its mode. Those go through a
 * descriptor, since a user who may write to the folder could swap the name for a symlink. */
#include "guest-agent/files/tree-writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/inode/attributes.h"
#include "guest-agent/inode/holes.h"

enum {
    NS_PER_S = 1000 * 1000 * 1000,
};

struct TreeWriter {
    const AtPath *top;
    Path top_path;
    WriteOptions options;
    int top_folder;
    bool top_existed;
    uint64_t entries;
    uint64_t size_bytes;
    uint64_t skipped_attributes;
    Failure first_skip;
    /* A folder's default ACL would give its entries an ACL that their originals do not have. */
    bool drops_inherited_acls;

    /* The latest entry. Its `path` and `link_target` are not kept. */
    Agent__FileInfo info;
    PathBuffer path; /* for messages */
    AtPath at;
    struct timespec parent_time; /* UTIME_OMIT if it is not to be given back */
    PathBuffer parent;           /* relative to the top */
    char temporary_name[NAME_MAX + 1];
    int fd; /* -1 for a hard link, and for what is left out or left as it is */
    bool takes_content;
};

void temporary_name_generate(char name[NAME_MAX + 1])
{
    uint64_t number = 0;
    if (getrandom(&number, sizeof number, GRND_INSECURE) < 0)
        number = gettid();
    snprintf(name, NAME_MAX + 1, ".tine-%016" PRIx64, number);
}

TreeWriter *tree_writer_new(const AtPath *top, Path path, WriteOptions options)
{
    TreeWriter *writer = allocated(malloc(sizeof *writer));
    *writer = (TreeWriter){
        .top = top,
        .top_path = path,
        .options = options,
        .drops_inherited_acls = !options.owner,
        .top_folder = -1,
        .at = AT_PATH_INIT,
        .parent_time.tv_nsec = UTIME_OMIT,
        .fd = -1,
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
    if (writer->at.parent >= 0)
        time_set(writer->at.parent, ".", writer->parent_time, 0);
    writer->parent_time.tv_nsec = UTIME_OMIT;
    at_path_close(&writer->at);
}

void tree_writer_free(TreeWriter **pointer)
{
    TreeWriter *writer = *pointer;
    descriptor_close(&writer->fd);
    if (*writer->temporary_name)
        unlinkat(writer->at.parent, writer->temporary_name, 0);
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

/* These act on the latest entry, once it is made. Those that take no Failure set errno. */

static bool writer_set_owner(const TreeWriter *writer)
{
    const AtPath *at = &writer->at;
    const Agent__FileInfo *info = &writer->info;
    const Owner *owner = writer->options.owner ?: &(Owner){info->uid, info->gid, .is_named = true};
    struct stat old;
    bool replaces =
        *writer->temporary_name && fstatat(at->parent, at->name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    return owner_give(owner, writer->fd, at->parent, replaces ? &old : NULL);
}

static bool writer_drop_inherited_acls(const TreeWriter *writer)
{
    Agent__FileType type = writer->info.type;
    return !writer->drops_inherited_acls || type == AGENT__FILE_TYPE__FILE_TYPE_SYMLINK ||
           (attribute_remove(writer->fd, ATTRIBUTE_ACL) &&
            (type != AGENT__FILE_TYPE__FILE_TYPE_DIRECTORY ||
             attribute_remove(writer->fd, ATTRIBUTE_DEFAULT_ACL)));
}

/* A set-id bit is dropped if the copy has another owner or group than the original, unless the
 * original's was root. */
static bool writer_set_mode(const TreeWriter *writer)
{
    const Agent__FileInfo *info = &writer->info;
    mode_t mode = info->mode & ALLPERMS;
    if (info->type == AGENT__FILE_TYPE__FILE_TYPE_FILE && (mode & (S_ISUID | S_ISGID))) {
        struct stat status;
        if (fstat(writer->fd, &status) < 0)
            return false;
        if (info->uid != 0 && info->uid != status.st_uid)
            mode &= ~S_ISUID;
        if (info->gid != 0 && info->gid != status.st_gid)
            mode &= ~S_ISGID;
    }
    return info->type == AGENT__FILE_TYPE__FILE_TYPE_SYMLINK || fchmod(writer->fd, mode) == 0;
}

static struct timespec writer_entry_time(const TreeWriter *writer)
{
    return (struct timespec){writer->info.modified_unix_s, writer->info.modified_ns};
}

/* Renames the latest entry from its temporary name, if it has one. */
static bool writer_complete_entry(TreeWriter *writer, Failure *failure)
{
    writer->takes_content = false;
    if (!*writer->temporary_name) {
        descriptor_close(&writer->fd);
        return true;
    }
    int parent = writer->at.parent;
    bool is_link = writer->info.type == AGENT__FILE_TYPE__FILE_TYPE_HARD_LINK;
    bool is_whole =
        is_link ||
        (writer_set_mode(writer) && close(descriptor_take(&writer->fd)) == 0 &&
         time_set(parent, writer->temporary_name, writer_entry_time(writer), AT_SYMLINK_NOFOLLOW));
    if (!is_whole || renameat(parent, writer->temporary_name, parent, writer->at.name) < 0)
        return writer_fail(writer, failure);
    /* Renaming one of a file's names to another does nothing. */
    if (is_link)
        unlinkat(parent, writer->temporary_name, 0);
    *writer->temporary_name = '\0';
    return true;
}

static bool writer_set_attribute(TreeWriter *writer, const char *name, const void *value,
                                 size_t size, Failure *failure)
{
    if (attribute_set(writer->fd, name, value, size)) {
        writer->drops_inherited_acls |= strcmp(name, ATTRIBUTE_DEFAULT_ACL) == 0;
        return true;
    }
    bool may_skip = writer->options.owner != NULL;
    if (writer->skipped_attributes++ == 0)
        failure_from_errno(may_skip ? &writer->first_skip : failure, "cannot set %s on '%.*s'",
                           name, PATH_TEXT(writer->path.path));
    return may_skip;
}

/* Copies the extended attributes of the file that the latest entry replaces, if that is wanted.
 * Those in `security.` were granted to the old content, and are left out. */
static bool writer_take_over_attributes(TreeWriter *writer, Failure *failure)
{
    if (!writer->options.keeps_attributes || !writer->takes_content)
        return true;
    scoped_fd old = openat(writer->at.parent, writer->at.name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (old < 0)
        return errno == ENOENT || writer_fail(writer, failure);
    scoped_memory AttributeReader *found = allocated(malloc(sizeof *found));
    bool listed = attribute_reader_begin(found, old);
    while (listed && attribute_reader_next(found))
        if (strncmp(found->name, "security.", strlen("security.")) != 0 &&
            !writer_set_attribute(writer, found->name, found->value, found->value_size, failure))
            return false;
    return errno == 0 || writer_fail(writer, failure);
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
    if (writer->at.parent >= 0 && path_equal(parent, writer->parent.path) && name.len <= NAME_MAX) {
        *(char *)mempcpy(writer->at.name, name.data, name.len) = '\0';
        return true;
    }

    writer_leave_parent(writer);
    struct stat status;
    if (!at_path_open_from(&writer->at, writer->top_folder, path) ||
        fstat(writer->at.parent, &status) < 0)
        return false;
    if (parent.len > 0 || !writer->top_existed)
        writer->parent_time = status.st_mtim;
    writer->parent.path.len = 0;
    path_buffer_join(&writer->parent, parent);
    return true;
}

static bool writer_describe_folder(const TreeWriter *writer, bool existed)
{
    const Owner *owner = writer->options.owner;
    bool keeps_owner = existed && owner && !owner->is_named;
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, writer_entry_time(writer)};
    return (keeps_owner || writer_set_owner(writer)) &&
           (existed || writer_drop_inherited_acls(writer)) && writer_set_mode(writer) &&
           futimens(writer->fd, times) == 0;
}

/* A symlink to a folder counts as that folder, as /lib must. A top that exists is left as it is, so
 * that a copy into /tmp does not change the mode of /tmp. */
static bool writer_make_folder(TreeWriter *writer, bool is_top)
{
    const AtPath *at = &writer->at;
    bool existed = mkdirat(at->parent, at->name, 0700) < 0;
    if (existed && errno != EEXIST)
        return false;
    writer->fd = openat(at->parent, at->name,
                        O_RDONLY | O_DIRECTORY | O_CLOEXEC | (existed ? 0 : O_NOFOLLOW));
    if (writer->fd < 0)
        return false;
    if (!(is_top && existed) && !writer_describe_folder(writer, existed))
        return false;
    if (!is_top)
        return true;
    writer->top_existed = existed;
    writer_leave_parent(writer);
    writer->top_folder =
        existed ? descriptor_take(&writer->fd) : fcntl(writer->fd, F_DUPFD_CLOEXEC, 0);
    return writer->top_folder >= 0;
}

static bool writer_make_symlink(TreeWriter *writer, Path target)
{
    char text[PATH_MAX];
    errno = target.len >= sizeof text ? ENAMETOOLONG : EINVAL;
    return snprintf(text, sizeof text, "%.*s", PATH_TEXT(target)) == (int)target.len &&
           target.len > 0 && target.len < sizeof text &&
           symlinkat(text, writer->at.parent, writer->temporary_name) == 0;
}

static bool writer_make_hard_link(TreeWriter *writer, Path target)
{
    scoped_at_path original = AT_PATH_INIT;
    errno = EINVAL;
    return writer->top_folder >= 0 && path_is_below_top(target) &&
           at_path_open_from(&original, writer->top_folder, target) &&
           linkat(original.parent, original.name, writer->at.parent, writer->temporary_name, 0) ==
               0;
}

/* Opens what has just been made under the temporary name. */
static bool writer_open_leaf(TreeWriter *writer, int flags)
{
    writer->fd =
        openat(writer->at.parent, writer->temporary_name, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
    return writer->fd >= 0 && writer_set_owner(writer) && writer_drop_inherited_acls(writer);
}

/* For all but a folder. */
static bool writer_make_leaf(TreeWriter *writer, const Agent__FileInfo *entry)
{
    temporary_name_generate(writer->temporary_name);
    switch (entry->type) {
    case AGENT__FILE_TYPE__FILE_TYPE_FILE:
        return writer_open_leaf(writer, O_WRONLY | O_CREAT | O_EXCL);
    case AGENT__FILE_TYPE__FILE_TYPE_SYMLINK:
        return writer_make_symlink(writer, entry->link_target) && writer_open_leaf(writer, O_PATH);
    case AGENT__FILE_TYPE__FILE_TYPE_HARD_LINK:
        return writer_make_hard_link(writer, entry->link_target);
    case AGENT__FILE_TYPE__FILE_TYPE_FIFO:
        return mkfifoat(writer->at.parent, writer->temporary_name, 0600) == 0 &&
               writer_open_leaf(writer, O_RDONLY | O_NONBLOCK);
    default:
        errno = EINVAL;
        return false;
    }
}

static bool writer_check_entry(const TreeWriter *writer, const Agent__FileInfo *entry,
                               Failure *failure)
{
    const char *problem = NULL;
    if (writer->entries == 0 && entry->path.len > 0)
        problem = "the first entry of a tree is its top, whose path is empty";
    else if (writer->entries > 0 && !path_is_below_top(entry->path))
        problem = "an entry's path must lead down from the top of its tree";
    else if (writer->entries > 0 && writer->top_folder < 0)
        problem = "the top of the tree is not a folder";
    else if (entry->modified_ns >= NS_PER_S)
        problem = "its time has too many nanoseconds";
    else if (entry->type == AGENT__FILE_TYPE__FILE_TYPE_UNSPECIFIED)
        problem = "it has no type";
    else if (entry->type == AGENT__FILE_TYPE__FILE_TYPE_OTHER &&
             (!writer->options.owner || writer->entries == 0))
        problem = "sockets and devices cannot be copied";
    return !problem || failure_set(failure, AGENT__CODE__CODE_INVALID, "cannot write '%.*s': %s",
                                   PATH_TEXT(path_shorten(writer->path.path)), problem);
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
        writer->at = *writer->top;
        writer->at.parent = fcntl(writer->top->parent, F_DUPFD_CLOEXEC, 0);
    } else if (!writer_move_to(writer, entry->path)) {
        return writer_fail(writer, failure);
    }
    bool made = entry->type == AGENT__FILE_TYPE__FILE_TYPE_DIRECTORY
                    ? writer_make_folder(writer, is_top)
                    : writer_make_leaf(writer, entry);
    writer->takes_content = entry->type == AGENT__FILE_TYPE__FILE_TYPE_FILE;
    return made ? writer_take_over_attributes(writer, failure) : writer_fail(writer, failure);
}

static bool writer_take_attribute(TreeWriter *writer, const Agent__ExtendedAttribute *attribute,
                                  Failure *failure)
{
    char name[XATTR_NAME_MAX + 1];
    if (!attribute_name_read(name, attribute->name.data, attribute->name.len))
        return failure_set(failure, AGENT__CODE__CODE_INVALID,
                           "cannot write '%.*s': an extended attribute has no valid name",
                           PATH_TEXT(path_shorten(writer->path.path)));
    writer->takes_content = false;
    return writer->fd < 0 ||
           writer_set_attribute(writer, name, attribute->value.data, attribute->value.len, failure);
}

bool tree_writer_take(const Agent__TreePart *part, void *data, Failure *failure)
{
    TreeWriter *writer = data;
    if (part->part_case == AGENT__TREE_PART__PART_ENTRY)
        return writer_complete_entry(writer, failure) &&
               writer_begin_entry(writer, part->entry, failure);
    if (part->part_case == AGENT__TREE_PART__PART_ATTRIBUTE && writer->entries > 0)
        return writer_take_attribute(writer, part->attribute, failure);
    bool is_hole = part->part_case == AGENT__TREE_PART__PART_HOLE_BYTES;
    if (!writer->takes_content || (!is_hole && part->part_case != AGENT__TREE_PART__PART_DATA))
        return failure_set(failure, AGENT__CODE__CODE_INVALID,
                           "each part of a tree must be an entry, or data after that of a file, "
                           "or then an extended attribute");
    writer->size_bytes += is_hole ? part->hole_bytes : part->data.len;
    return (is_hole ? hole_append(writer->fd, part->hole_bytes)
                    : descriptor_write(writer->fd, part->data.data, part->data.len)) ||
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
    totals->skipped_attributes = writer->skipped_attributes;
    totals->skip_reason = writer->first_skip.message;
    return true;
}
