#include "grpc-api/clients/common/copy/walker.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/scope.h"
#include "cow-store/base/text.h"
#include "guest-agent/inode/attributes.h"
#include "guest-agent/inode/holes.h"

enum {
    CHUNK_SIZE = 64 * 1024
};

typedef struct {
    const char *top;
    WalkOptions options;
    TreeSink sink;
    void *data;
    GString *path;           /* of the entry at hand, relative to the top */
    GHashTable *first_paths; /* of files that have several names, by device and inode */
    AttributeReader attributes;
    char buffer[CHUNK_SIZE];
} Walker;

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

static bool walk_child(Walker *walker, int folder, const char *name, GError **error);

Tine__V1__FileType file_type_of(mode_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFREG:
        return TINE__V1__FILE_TYPE__FILE_TYPE_FILE;
    case S_IFDIR:
        return TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY;
    case S_IFLNK:
        return TINE__V1__FILE_TYPE__FILE_TYPE_SYMLINK;
    case S_IFIFO:
        return TINE__V1__FILE_TYPE__FILE_TYPE_FIFO;
    default:
        return TINE__V1__FILE_TYPE__FILE_TYPE_OTHER;
    }
}

static bool fail_reading(const Walker *walker, GError **error)
{
    return fail_errno(error, "cannot read %s%s%s", walker->top, walker->path->len ? "/" : "",
                      walker->path->str);
}

static bool emit_entry(Walker *walker, const struct stat *status, Tine__V1__FileType type,
                       char *link_target, GError **error)
{
    Tine__V1__FileInfo entry = TINE__V1__FILE_INFO__INIT;
    entry.path = (ProtobufCBinaryData){walker->path->len, (uint8_t *)walker->path->str};
    entry.type = type;
    entry.mode = status->st_mode & ALLPERMS;
    entry.size_bytes = type == TINE__V1__FILE_TYPE__FILE_TYPE_FILE ? (uint64_t)status->st_size : 0;
    entry.modified_unix_s = status->st_mtim.tv_sec;
    entry.modified_ns = (uint32_t)status->st_mtim.tv_nsec;
    entry.link_target = bytes_of_text(link_target);
    Tine__V1__TreePart part = TINE__V1__TREE_PART__INIT;
    part.part_case = TINE__V1__TREE_PART__PART_ENTRY;
    part.entry = &entry;
    return walker->sink(&part, walker->data, error);
}

static bool emit_content(Walker *walker, int fd, GError **error)
{
    SparseReader file = {.fd = fd, .finds_holes = walker->options.extras};
    for (;;) {
        bool is_hole;
        ssize_t size = sparse_reader_next(&file, walker->buffer, sizeof walker->buffer, &is_hole);
        if (size <= 0)
            return size == 0 || fail_reading(walker, error);
        Tine__V1__TreePart part = TINE__V1__TREE_PART__INIT;
        part.part_case =
            is_hole ? TINE__V1__TREE_PART__PART_HOLE_BYTES : TINE__V1__TREE_PART__PART_DATA;
        if (is_hole)
            part.hole_bytes = (uint64_t)size;
        else
            part.data = (ProtobufCBinaryData){(size_t)size, (uint8_t *)walker->buffer};
        if (!walker->sink(&part, walker->data, error))
            return false;
    }
}

/* An SELinux label is left out: this host's policy gives one to every file, and it means nothing
 * in the guest. */
static bool emit_attributes(Walker *walker, int fd, GError **error)
{
    if (!walker->options.extras)
        return true;
    AttributeReader *found = &walker->attributes;
    Tine__V1__ExtendedAttribute attribute = TINE__V1__EXTENDED_ATTRIBUTE__INIT;
    Tine__V1__TreePart part = TINE__V1__TREE_PART__INIT;
    part.part_case = TINE__V1__TREE_PART__PART_ATTRIBUTE;
    part.attribute = &attribute;
    bool listed = attribute_reader_begin(found, fd);
    while (listed && attribute_reader_next(found)) {
        attribute.name = bytes_of_text(found->name);
        attribute.value = (ProtobufCBinaryData){found->value_size, (uint8_t *)found->value};
        if (!g_str_equal(found->name, "security.selinux") &&
            !walker->sink(&part, walker->data, error))
            return false;
    }
    return errno == 0 || fail_reading(walker, error);
}

/* Takes over `fd`. */
static bool emit_children(Walker *walker, int fd, GError **error)
{
    g_autoptr(DIR) folder = fdopendir(fd);
    if (!folder) {
        fd_clear(&fd);
        return fail_reading(walker, error);
    }
    size_t length = walker->path->len;
    for (;;) {
        errno = 0;
        const struct dirent *child = readdir(folder);
        if (!child)
            return errno == 0 || fail_reading(walker, error);
        if (g_str_equal(child->d_name, ".") || g_str_equal(child->d_name, ".."))
            continue;
        g_string_append_printf(walker->path, "%s%s", length ? "/" : "", child->d_name);
        if (!walk_child(walker, fd, child->d_name, error))
            return false;
        g_string_truncate(walker->path, length);
    }
}

/* The path under which this file has been sent already, if it has. */
static char *first_path(Walker *walker, const struct stat *status)
{
    if (S_ISDIR(status->st_mode) || status->st_nlink < 2)
        return NULL;
    g_autofree char *key =
        g_strdup_printf("%jx:%jx", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino);
    char *first = g_hash_table_lookup(walker->first_paths, key);
    if (!first)
        g_hash_table_insert(walker->first_paths, g_steal_pointer(&key),
                            g_strdup(walker->path->str));
    return first;
}

static bool walk_entry(Walker *walker, int folder, const char *name, bool follow, GError **error)
{
    struct stat status;
    if (fstatat(folder, name, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return fail_reading(walker, error);
    Tine__V1__FileType type = file_type_of(status.st_mode);
    char *first = type == TINE__V1__FILE_TYPE__FILE_TYPE_OTHER ? NULL : first_path(walker, &status);
    if (first)
        return emit_entry(walker, &status, TINE__V1__FILE_TYPE__FILE_TYPE_HARD_LINK, first, error);

    if (type == TINE__V1__FILE_TYPE__FILE_TYPE_OTHER)
        return emit_entry(walker, &status, type, "", error);

    int flags = S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) ? O_RDONLY : O_PATH;
    auto_fd int fd = openat(folder, name, flags | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW));
    ssize_t length = fd >= 0 && S_ISLNK(status.st_mode)
                         ? readlinkat(fd, "", walker->buffer, sizeof walker->buffer - 1)
                         : 0;
    if (fd < 0 || length < 0)
        return fail_reading(walker, error);
    walker->buffer[length] = '\0';
    return emit_entry(walker, &status, type, walker->buffer, error) &&
           (!S_ISREG(status.st_mode) || emit_content(walker, fd, error)) &&
           emit_attributes(walker, fd, error) &&
           (!S_ISDIR(status.st_mode) || emit_children(walker, g_steal_fd(&fd), error));
}

static bool walk_child(Walker *walker, int folder, const char *name, GError **error)
{
    const TreeFilter *filter = walker->options.filter;
    TreeChoice choice = filter ? filter->choose(walker->path->str, filter->data) : TREE_TAKE;
    if (choice != TREE_SEARCH)
        return choice == TREE_SKIP || walk_entry(walker, folder, name, false, error);
    /* What is left out need not be readable. */
    int fd = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 || emit_children(walker, fd, error);
}

bool tree_walk(const char *path, WalkOptions options, TreeSink sink, void *data, GError **error)
{
    g_autoptr(GString) relative = g_string_new(NULL);
    g_autoptr(GHashTable) paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    Walker walker = {path, options, sink, data, .path = relative, .first_paths = paths};
    return walk_entry(&walker, AT_FDCWD, path, options.follow, error);
}
