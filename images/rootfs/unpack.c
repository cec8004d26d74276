#include "images/rootfs/unpack.h"

#include <limits.h>
#include <sys/sysmacros.h>

#include "images/rootfs/attributes.h"
#include "snapshot/name.h"

#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"

enum {
    RECORD_BYTES = 512
};

typedef struct {
    Rootfs *rootfs;
    ArchiveKind kind;
    TarReader *reader;
    Decoder *decoder;
    uint64_t fed_bytes;
    bool ended;
    GError *feed_error; /* a better reason than libarchive's */
} Unpacking;

static bool fail_reader(TarReader *reader, GError **error)
{
    return fail(error, TINE_ERROR_INVALID, "the archive is damaged or cut short: %s",
                archive_error_string(reader) ?: "it ends early");
}

bool tar_read_header(TarReader *reader, struct archive_entry **entry, GError **error)
{
    int status = archive_read_next_header(reader, entry);
    if (status == ARCHIVE_EOF)
        *entry = NULL;
    /* A name that the locale cannot show is passed on as it is. */
    bool foreign_name =
        status == ARCHIVE_WARN && strstr(archive_error_string(reader) ?: "", "be converted");
    if (status != ARCHIVE_OK && status != ARCHIVE_EOF && !foreign_name)
        return fail_reader(reader, error);
    return !*entry || archive_entry_pathname(*entry) ||
           fail(error, TINE_ERROR_INVALID, "the archive has an entry with no name");
}

static la_ssize_t feed(TarReader *reader, void *data, const void **bytes)
{
    static const uint8_t zeros[RECORD_BYTES];
    Unpacking *unpacking = data;
    size_t size = 0;
    if (!unpacking->ended &&
        (unpacking->feed_error ||
         !decoder_read(unpacking->decoder, bytes, &size, &unpacking->feed_error)))
        return -1;
    unpacking->ended = size == 0;
    /* `umoci insert` ends a layer with its last file, without the padding. */
    if (size == 0 && unpacking->kind == ARCHIVE_OF_LAYER) {
        *bytes = zeros;
        size = -unpacking->fed_bytes % RECORD_BYTES;
    }
    unpacking->fed_bytes += size;
    return (la_ssize_t)size;
}

static bool take_content(Unpacking *unpacking, Inode *file, int64_t size_bytes, GError **error)
{
    if (!rootfs_reserve(unpacking->rootfs, file, (uint64_t)size_bytes, error))
        return false;
    const void *data;
    size_t size;
    la_int64_t offset;
    int status;
    while ((status = archive_read_data_block(unpacking->reader, &data, &size, &offset)) ==
           ARCHIVE_OK)
        if (!rootfs_write(unpacking->rootfs, file, data, size, (uint64_t)offset, error))
            return false;
    return status == ARCHIVE_EOF || fail_reader(unpacking->reader, error);
}

static Inode *make_inode(Rootfs *rootfs, const char *path, struct archive_entry *entry,
                         GError **error)
{
    mode_t mode = archive_entry_mode(entry) & (S_IFMT | ALLPERMS);
    if (!S_ISLNK(mode))
        return rootfs_make(rootfs, path, mode, error);
    return rootfs_make_symlink(rootfs, path, archive_entry_symlink(entry) ?: "", error)
               ? rootfs_find(rootfs, path, false)
               : NULL;
}

static bool take_file(Unpacking *unpacking, const char *path, struct archive_entry *entry,
                      GError **error)
{
    uint64_t uid = (uint64_t)archive_entry_uid(entry), gid = (uint64_t)archive_entry_gid(entry);
    if (uid >= UINT32_MAX || gid >= UINT32_MAX)
        return fail(error, TINE_ERROR_INVALID, "its owner or group is out of range");
    Inode *inode = make_inode(unpacking->rootfs, path, entry, error);
    if (!inode)
        return false;
    inode->uid = (uint32_t)uid;
    inode->gid = (uint32_t)gid;
    inode->modified =
        (struct timespec){archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    inode->device = archive_entry_rdev(entry);
    return attributes_take(unpacking->rootfs, inode, entry, error) &&
           (!S_ISREG(inode->mode) ||
            take_content(unpacking, inode, archive_entry_size(entry), error));
}

static bool take_whiteout(Rootfs *rootfs, const char *path, const char *name, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    if (g_str_equal(name, OPAQUE_WHITEOUT))
        return rootfs_hide(rootfs, folder, true, error);
    name += strlen(WHITEOUT);
    if (!*name || g_str_equal(name, "."))
        return fail(error, TINE_ERROR_INVALID, "it is a whiteout of nothing");
    g_autofree char *hidden = g_build_filename(folder, name, NULL);
    return rootfs_hide(rootfs, hidden, false, error);
}

static bool take_entry(Unpacking *unpacking, struct archive_entry *entry, GError **error)
{
    const char *path = archive_entry_pathname(entry);
    const char *target = archive_entry_hardlink(entry);
    if (strlen(path) >= PATH_MAX)
        return fail(error, TINE_ERROR_INVALID, "its name is too long");
    g_autofree char *name = g_path_get_basename(path);
    if (unpacking->kind == ARCHIVE_OF_LAYER && g_str_has_prefix(name, WHITEOUT))
        return take_whiteout(unpacking->rootfs, path, name, error);
    if (target)
        return rootfs_make_hard_link(unpacking->rootfs, path, target, error);
    return take_file(unpacking, path, entry, error);
}

static bool take_entries(Unpacking *unpacking, GError **error)
{
    TarReader *reader = unpacking->reader;
    archive_read_support_format_tar(reader);
    archive_read_support_format_empty(reader);
    if (archive_read_open(reader, unpacking, NULL, feed, NULL) != ARCHIVE_OK)
        return fail_reader(reader, error);
    for (struct archive_entry *entry; tar_read_header(reader, &entry, error);) {
        if (!entry)
            return unpacking->kind == ARCHIVE_OF_LAYER ||
                   archive_filter_bytes(reader, 0) > archive_read_header_position(reader) ||
                   fail(error, TINE_ERROR_INVALID, "the archive is cut short: it has no end mark");
        if (!take_entry(unpacking, entry, error)) {
            g_autofree char *quoted = name_quote(archive_entry_pathname(entry));
            return fail_context(error, "%s", quoted);
        }
    }
    return false;
}

bool rootfs_unpack(Rootfs *rootfs, Decoder *decoder, ArchiveKind kind, GError **error)
{
    g_autoptr(TarReader) reader = archive_read_new();
    Unpacking unpacking = {.rootfs = rootfs, .kind = kind, .reader = reader, .decoder = decoder};
    rootfs_begin_layer(rootfs);
    bool taken = take_entries(&unpacking, error);
    for (const void *rest; taken && feed(reader, &unpacking, &rest) > 0;)
        continue;
    if (!unpacking.feed_error)
        return taken;
    g_clear_error(error);
    g_propagate_error(error, unpacking.feed_error);
    return false;
}
