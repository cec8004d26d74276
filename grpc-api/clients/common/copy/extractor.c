/* Three rules keep a hostile tree inside its destination. A path is split into plain names, with no
 * "." or "..", and the kernel is given one name at a time. Each folder is opened from its parent's
 * descriptor without following a link. And nothing that exists is ever opened for writing: an entry
 * is made under a temporary name, and renamed into place.
 *
 * The folders that lead to the latest entry stay open, as a stack. A folder gets its mode and time
 * only when it is left, since filling it needs write permission and changes its time. So memory
 * grows only with the tree's depth. */
#include "grpc-api/clients/common/copy/extractor.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "grpc-api/clients/common/copy/tree-path.h"
#include "guest-agent/inode/attributes.h"
#include "guest-agent/inode/holes.h"

#define KEPT_MODE_BITS (S_ISVTX | ACCESSPERMS)

typedef struct {
    mode_t mode;
    struct timespec times[2]; /* as utimensat() takes them */
} Attributes;

typedef struct {
    char *name;
    int fd;
    bool leaves_as_is;
    Attributes attributes;
} Folder;

struct Extractor {
    char *destination;
    char *top_name;
    int above_top;
    GArray *folders; /* from the top down */
    bool has_top;
    uint64_t skipped_attributes;
    char *skip_reason;

    char *temporary_name;
    volatile sig_atomic_t temporary_folder; /* where that name is in use, or -1 */

    /* The latest entry. */
    Tine__V1__FileType type;
    char *shown_path;
    char *name;
    Attributes attributes;
    int file; /* open while its content arrives */
};

static void folder_clear(void *data)
{
    Folder *folder = data;
    g_free(folder->name);
    fd_clear(&folder->fd);
}

Extractor *extractor_new_at(int folder, const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    int above_top = openat(folder, parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (above_top < 0) {
        fail_errno(error, "cannot copy into %s", parent);
        return NULL;
    }
    g_autofree char *id = id_generate();
    Extractor *extractor = g_new(Extractor, 1);
    *extractor = (Extractor){
        .destination = g_strdup(path),
        .top_name = g_path_get_basename(path),
        .above_top = above_top,
        .folders = g_array_new(false, false, sizeof(Folder)),
        .temporary_name = g_strconcat(".tine-", id, NULL),
        .temporary_folder = -1,
        .file = -1,
    };
    g_array_set_clear_func(extractor->folders, folder_clear);
    return extractor;
}

Extractor *extractor_new(const char *path, GError **error)
{
    return extractor_new_at(AT_FDCWD, path, error);
}

void extractor_remove_partial(Extractor *extractor)
{
    if (extractor->temporary_folder >= 0)
        unlinkat(extractor->temporary_folder, extractor->temporary_name, 0);
    extractor->temporary_folder = -1;
}

static bool attributes_apply(const Attributes *attributes, int fd)
{
    return fchmod(fd, attributes->mode) == 0 && futimens(fd, attributes->times) == 0;
}

static Folder *folder_at(const Extractor *extractor, size_t depth)
{
    return &g_array_index(extractor->folders, Folder, depth);
}

static int innermost_fd(const Extractor *extractor)
{
    size_t depth = extractor->folders->len;
    return depth ? folder_at(extractor, depth - 1)->fd : extractor->above_top;
}

/* Leaves all but the outermost `depth` folders. A folder of another user keeps its mode and time.
 */
static bool folders_leave(Extractor *extractor, size_t depth, GError **error)
{
    for (size_t i = extractor->folders->len; i > depth; i--) {
        const Folder *folder = folder_at(extractor, i - 1);
        if (!folder->leaves_as_is && !attributes_apply(&folder->attributes, folder->fd) &&
            errno != EPERM)
            return fail_errno(error, "cannot set the mode of the folder %s", folder->name);
        g_array_remove_index(extractor->folders, (guint)(i - 1));
    }
    return true;
}

/* Without `attributes`, the folder gets back those that it has now. Sets errno. */
static bool folder_enter(Extractor *extractor, const char *name, const Attributes *attributes)
{
    struct stat status;
    auto_fd int fd = openat(innermost_fd(extractor), name, O_RDONLY | OPEN_FOLDER);
    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    Attributes present = {status.st_mode & ALLPERMS, {{.tv_nsec = UTIME_OMIT}, status.st_mtim}};
    bool leaves_as_is = g_str_equal(name, ".");
    if (!leaves_as_is && (present.mode & S_IRWXU) != S_IRWXU)
        fchmod(fd, present.mode | S_IRWXU);
    Folder folder = {g_strdup(name), g_steal_fd(&fd), leaves_as_is,
                     attributes ? *attributes : present};
    g_array_append_val(extractor->folders, folder);
    return true;
}

static bool fail_writing(const Extractor *extractor, GError **error)
{
    return fail_errno(error, "cannot write %s", extractor->shown_path);
}

/* Makes the folder that holds the last of `names` the innermost. */
static bool folders_walk(Extractor *extractor, GStrv names, GError **error)
{
    size_t depth = 0;
    while (names[depth + 1] && depth < extractor->folders->len &&
           g_str_equal(names[depth], folder_at(extractor, depth)->name))
        depth++;
    if (!folders_leave(extractor, depth, error))
        return false;
    for (; names[depth + 1]; depth++)
        if (!folder_enter(extractor, names[depth], NULL))
            return fail_writing(extractor, error);
    return true;
}

/* The top's name, then those of `path`. NULL unless each of those is a plain name. */
static GStrv path_split(const Extractor *extractor, ProtobufCBinaryData path, GError **error)
{
    g_autofree char *text = tree_path_read(path, error);
    g_autofree char *whole = g_strjoin("/", extractor->top_name, path.len ? text : NULL, NULL);
    return text ? g_strsplit(whole, "/", -1) : NULL;
}

static bool temporary_commit(Extractor *extractor, GError **error)
{
    int folder = extractor->temporary_folder;
    if (renameat(folder, extractor->temporary_name, folder, extractor->name) < 0)
        return fail_writing(extractor, error);
    /* A rename between two names of one file leaves both. */
    extractor_remove_partial(extractor);
    return true;
}

static bool file_commit(Extractor *extractor, GError **error)
{
    if (extractor->file < 0)
        return true;
    if (!attributes_apply(&extractor->attributes, extractor->file) ||
        close(g_steal_fd(&extractor->file)) < 0)
        return fail_writing(extractor, error);
    return temporary_commit(extractor, error);
}

static bool make_file(Extractor *extractor, GError **error)
{
    extractor->file = openat(extractor->temporary_folder, extractor->temporary_name,
                             O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return extractor->file >= 0 || fail_writing(extractor, error);
}

static bool make_folder(Extractor *extractor, GError **error)
{
    if ((mkdirat(innermost_fd(extractor), extractor->name, 0700) < 0 && errno != EEXIST) ||
        !folder_enter(extractor, extractor->name, &extractor->attributes))
        return fail_writing(extractor, error);
    return true;
}

/* For symlinks and FIFOs, which get their time by name, since they cannot simply be opened. */
static bool node_commit(Extractor *extractor, GError **error)
{
    if (utimensat(extractor->temporary_folder, extractor->temporary_name,
                  extractor->attributes.times, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_writing(extractor, error);
    return temporary_commit(extractor, error);
}

/* The symlink may point anywhere, since nothing here follows it. */
static bool make_symlink(Extractor *extractor, ProtobufCBinaryData target, GError **error)
{
    g_autofree char *text = bytes_to_string(target);
    errno = EINVAL;
    if (!text || symlinkat(text, extractor->temporary_folder, extractor->temporary_name) < 0)
        return fail_writing(extractor, error);
    return node_commit(extractor, error);
}

static bool make_fifo(Extractor *extractor, GError **error)
{
    int folder = extractor->temporary_folder;
    if (mkfifoat(folder, extractor->temporary_name, 0600) < 0 ||
        fchmodat(folder, extractor->temporary_name, extractor->attributes.mode,
                 AT_SYMLINK_NOFOLLOW) < 0)
        return fail_writing(extractor, error);
    return node_commit(extractor, error);
}

/* The destination may already hold a setuid file or a device, and a guest must not link to those.
 */
static bool is_linkable(int folder, const char *name)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    errno = EPERM;
    return !(status.st_mode & (S_ISUID | S_ISGID)) &&
           (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode) || S_ISFIFO(status.st_mode));
}

/* The entry's own mode and time are ignored: they would change the other name's too. */
static bool make_hard_link(Extractor *extractor, ProtobufCBinaryData target, GError **error)
{
    g_auto(GStrv) names = path_split(extractor, target, error);
    if (!names)
        return false;
    auto_fd int folder = tree_open_parent(extractor->above_top, names);
    const char *name = names[g_strv_length(names) - 1];
    if (folder < 0 || !is_linkable(folder, name) ||
        linkat(folder, name, extractor->temporary_folder, extractor->temporary_name, 0) < 0)
        return fail_writing(extractor, error);
    return temporary_commit(extractor, error);
}

static bool entry_make(Extractor *extractor, const Tine__V1__FileInfo *entry, GError **error)
{
    if (entry->type == TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY)
        return make_folder(extractor, error);
    if (entry->type == TINE__V1__FILE_TYPE__FILE_TYPE_OTHER)
        return true;
    extractor->temporary_folder = innermost_fd(extractor);
    switch (entry->type) {
    case TINE__V1__FILE_TYPE__FILE_TYPE_FILE:
        return make_file(extractor, error);
    case TINE__V1__FILE_TYPE__FILE_TYPE_SYMLINK:
        return make_symlink(extractor, entry->link_target, error);
    case TINE__V1__FILE_TYPE__FILE_TYPE_HARD_LINK:
        return make_hard_link(extractor, entry->link_target, error);
    case TINE__V1__FILE_TYPE__FILE_TYPE_FIFO:
        return make_fifo(extractor, error);
    default:
        return fail(error, TINE_ERROR_UNSUPPORTED, "%s is of an unknown type",
                    extractor->shown_path);
    }
}

static void entry_note(Extractor *extractor, const Tine__V1__FileInfo *entry, GStrv names)
{
    g_autofree char *relative = g_strjoinv("/", names + 1);
    g_free(extractor->shown_path);
    g_free(extractor->name);
    extractor->shown_path = g_build_filename(extractor->destination, relative, NULL);
    extractor->name = g_strdup(names[g_strv_length(names) - 1]);
    extractor->type = entry->type;
    extractor->attributes = (Attributes){
        .mode = entry->mode & KEPT_MODE_BITS,
        .times = {{.tv_nsec = UTIME_OMIT},
                  {entry->modified_unix_s, MIN(entry->modified_ns, 999999999)}},
    };
}

static bool entry_add(Extractor *extractor, const Tine__V1__FileInfo *entry, GError **error)
{
    if (!file_commit(extractor, error))
        return false;
    bool is_top = entry->path.len == 0;
    if (is_top ? extractor->has_top : extractor->folders->len == 0)
        return fail(error, TINE_ERROR_INVALID, "the guest sent an entry that is not in the tree");
    extractor->has_top = true;

    g_auto(GStrv) names = path_split(extractor, entry->path, error);
    if (!names)
        return false;
    entry_note(extractor, entry, names);
    return folders_walk(extractor, names, error) && entry_make(extractor, entry, error);
}

/* Returns why it was not set, or NULL. Linux gives a meaning to every namespace but `user.`:
 * capabilities, labels, and ACLs, whose numbers would here stand for the host's users. */
static const char *attribute_try(const Extractor *extractor, const char *name,
                                 ProtobufCBinaryData value)
{
    bool is_folder = extractor->type == TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY;
    if (is_folder && folder_at(extractor, extractor->folders->len - 1)->leaves_as_is)
        return NULL;
    if (!g_str_has_prefix(name, "user."))
        return "a guest may set only user.* on the host";
    if (!is_folder && extractor->file < 0)
        return "it is neither a file nor a folder";
    int fd = is_folder ? innermost_fd(extractor) : extractor->file;
    return attribute_set(fd, name, value.data, value.len) ? NULL : g_strerror(errno);
}

static bool attribute_add(Extractor *extractor, const Tine__V1__ExtendedAttribute *attribute,
                          GError **error)
{
    char name[XATTR_NAME_MAX + 1];
    if (!extractor->has_top ||
        !attribute_name_read(name, attribute->name.data, attribute->name.len))
        return fail(error, TINE_ERROR_INVALID,
                    "the guest sent an extended attribute that has no file or no valid name");
    const char *why = attribute_try(extractor, name, attribute->value);
    if (why && extractor->skipped_attributes++ == 0)
        extractor->skip_reason =
            g_strdup_printf("cannot set %s on '%s': %s", name, extractor->shown_path, why);
    return true;
}

bool extractor_add(Extractor *extractor, const Tine__V1__TreePart *part, GError **error)
{
    if (part->part_case == TINE__V1__TREE_PART__PART_ENTRY)
        return entry_add(extractor, part->entry, error);
    if (part->part_case == TINE__V1__TREE_PART__PART_ATTRIBUTE)
        return attribute_add(extractor, part->attribute, error);
    bool is_hole = part->part_case == TINE__V1__TREE_PART__PART_HOLE_BYTES;
    if (extractor->file < 0 || (!is_hole && part->part_case != TINE__V1__TREE_PART__PART_DATA))
        return fail(error, TINE_ERROR_INVALID, "the guest sent data that belongs to no file");
    return (is_hole ? hole_append(extractor->file, part->hole_bytes)
                    : file_write(extractor->file, part->data.data, part->data.len)) ||
           fail_writing(extractor, error);
}

uint64_t extractor_skipped_attributes(const Extractor *extractor, const char **reason)
{
    *reason = extractor->skip_reason;
    return extractor->skipped_attributes;
}

bool extractor_finish(Extractor *extractor, GError **error)
{
    if (!extractor->has_top)
        return fail(error, TINE_ERROR_INVALID, "the guest sent nothing");
    return file_commit(extractor, error) && folders_leave(extractor, 0, error);
}

void extractor_free(Extractor *extractor)
{
    extractor_remove_partial(extractor);
    folders_leave(extractor, 0, NULL);
    g_array_unref(extractor->folders);
    fd_clear(&extractor->file);
    fd_clear(&extractor->above_top);
    g_free(extractor->destination);
    g_free(extractor->top_name);
    g_free(extractor->temporary_name);
    g_free(extractor->skip_reason);
    g_free(extractor->shown_path);
    g_free(extractor->name);
    g_free(extractor);
}
