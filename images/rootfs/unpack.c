/* libarchive parses the tar format, and reads its input from a Decoder. Each entry goes into the
 * Rootfs, and none is written to the host by its name. */
#include "images/rootfs/unpack.h"

#include <limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/sysmacros.h>

#include "snapshot/name.h"

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"

enum {
    RECORD_BYTES = 512,
};

/* Extended attributes and ACLs
 *
 * An archive can have an ACL as the kernel's attribute, as text, or both. The attribute comes
 * first, since text may name users whom only the archive's maker knew. */

typedef struct posix_acl_xattr_entry AclEntry;

static bool is_linux_attribute(const char *name)
{
    return g_str_has_prefix(name, "user.") || g_str_has_prefix(name, "trusted.") ||
           g_str_has_prefix(name, "security.") || g_str_equal(name, ACCESS_ACL) ||
           g_str_equal(name, DEFAULT_ACL);
}

static uint16_t tag_to_linux(int tag)
{
    switch (tag) {
    case ARCHIVE_ENTRY_ACL_USER_OBJ:
        return ACL_USER_OBJ;
    case ARCHIVE_ENTRY_ACL_USER:
        return ACL_USER;
    case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
        return ACL_GROUP_OBJ;
    case ARCHIVE_ENTRY_ACL_GROUP:
        return ACL_GROUP;
    case ARCHIVE_ENTRY_ACL_MASK:
        return ACL_MASK;
    default:
        return ACL_OTHER;
    }
}

static int compare_acl_entries(const void *first, const void *second)
{
    const AclEntry *a = first, *b = second;
    return a->e_tag != b->e_tag ? a->e_tag - b->e_tag : (a->e_id > b->e_id) - (a->e_id < b->e_id);
}

static bool take_text_acl(Rootfs *rootfs, Inode *inode, struct archive_entry *entry, int type,
                          const char *attribute, GError **error)
{
    if (archive_entry_acl_reset(entry, type) <= 0)
        return true;
    bool has_attribute = inode->attributes && g_tree_lookup(inode->attributes, attribute);
    g_autoptr(GArray) acl = g_array_new(false, false, sizeof(AclEntry));
    int own_type, permissions, tag, id;
    const char *name;
    while (archive_entry_acl_next(entry, type, &own_type, &permissions, &tag, &id, &name) ==
           ARCHIVE_OK) {
        AclEntry acl_entry = {tag_to_linux(tag), permissions & S_IRWXO, (uint32_t)id};
        if (id < 0 && (acl_entry.e_tag == ACL_USER || acl_entry.e_tag == ACL_GROUP) &&
            !has_attribute)
            return fail(error, TINE_ERROR_UNSUPPORTED,
                        "its ACL has a name without an id; make the archive with tar --xattrs");
        /* libarchive puts the owning group's entry in the mode, where Linux has the mask. */
        if (acl_entry.e_tag == ACL_MASK && type == ARCHIVE_ENTRY_ACL_TYPE_ACCESS)
            inode->mode = (inode->mode & ~S_IRWXG) | (mode_t)acl_entry.e_perm << 3;
        g_array_append_val(acl, acl_entry);
    }
    if (has_attribute)
        return true;

    g_array_sort(acl, compare_acl_entries);
    g_autoptr(GByteArray) value = g_byte_array_new();
    const struct posix_acl_xattr_header header = {POSIX_ACL_XATTR_VERSION};
    g_byte_array_append(value, (const uint8_t *)&header, sizeof header);
    g_byte_array_append(value, (const uint8_t *)acl->data, acl->len * sizeof(AclEntry));
    return rootfs_set_attribute(rootfs, inode, attribute, value->data, value->len, error);
}

/* Gives the inode the attributes that Linux knows, and leaves out other systems'. */
static bool take_attributes(Rootfs *rootfs, Inode *inode, struct archive_entry *entry,
                            GError **error)
{
    const char *name;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
        if (strlen(name) > XATTR_NAME_MAX)
            return fail(error, TINE_ERROR_INVALID, "it has an attribute whose name is too long");
        if (is_linux_attribute(name) &&
            !rootfs_set_attribute(rootfs, inode, name, value, size, error))
            return false;
    }
    return take_text_acl(rootfs, inode, entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, ACCESS_ACL, error) &&
           take_text_acl(rootfs, inode, entry, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT, DEFAULT_ACL, error);
}

/* Entries */

typedef struct {
    Rootfs *rootfs;
    ArchiveKind kind;
    TarReader *reader;
    Decoder *decoder;
    uint64_t fed_bytes;
    bool ended;
    GError *feed_error; /* a better reason than libarchive's */
} Unpacker;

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
    Unpacker *unpacker = data;
    size_t size = 0;
    if (!unpacker->ended && (unpacker->feed_error ||
                             !decoder_read(unpacker->decoder, bytes, &size, &unpacker->feed_error)))
        return -1;
    unpacker->ended = size == 0;
    /* `umoci insert` ends a layer with its last file, without the padding. */
    if (size == 0 && unpacker->kind == ARCHIVE_OF_LAYER) {
        *bytes = zeros;
        size = -unpacker->fed_bytes % RECORD_BYTES;
    }
    unpacker->fed_bytes += size;
    return (la_ssize_t)size;
}

static bool take_content(Unpacker *unpacker, Inode *file, int64_t size_bytes, GError **error)
{
    if (!rootfs_reserve(unpacker->rootfs, file, (uint64_t)size_bytes, error))
        return false;
    const void *data;
    size_t size;
    la_int64_t offset;
    int status;
    while ((status = archive_read_data_block(unpacker->reader, &data, &size, &offset)) ==
           ARCHIVE_OK)
        if (!rootfs_write(unpacker->rootfs, file, data, size, (uint64_t)offset, error))
            return false;
    return status == ARCHIVE_EOF || fail_reader(unpacker->reader, error);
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

static bool take_file(Unpacker *unpacker, const char *path, struct archive_entry *entry,
                      GError **error)
{
    uint64_t uid = (uint64_t)archive_entry_uid(entry), gid = (uint64_t)archive_entry_gid(entry);
    if (uid >= UINT32_MAX || gid >= UINT32_MAX)
        return fail(error, TINE_ERROR_INVALID, "its owner or group is out of range");
    Inode *inode = make_inode(unpacker->rootfs, path, entry, error);
    if (!inode)
        return false;
    inode->uid = (uint32_t)uid;
    inode->gid = (uint32_t)gid;
    inode->modified =
        (struct timespec){archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    inode->device = archive_entry_rdev(entry);
    return take_attributes(unpacker->rootfs, inode, entry, error) &&
           (!S_ISREG(inode->mode) ||
            take_content(unpacker, inode, archive_entry_size(entry), error));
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

static bool take_entry(Unpacker *unpacker, struct archive_entry *entry, GError **error)
{
    const char *path = archive_entry_pathname(entry);
    const char *target = archive_entry_hardlink(entry);
    if (strlen(path) >= PATH_MAX)
        return fail(error, TINE_ERROR_INVALID, "its name is too long");
    g_autofree char *name = g_path_get_basename(path);
    if (unpacker->kind == ARCHIVE_OF_LAYER && g_str_has_prefix(name, WHITEOUT))
        return take_whiteout(unpacker->rootfs, path, name, error);
    if (target)
        return rootfs_make_hard_link(unpacker->rootfs, path, target, error);
    return take_file(unpacker, path, entry, error);
}

static bool take_entries(Unpacker *unpacker, GError **error)
{
    TarReader *reader = unpacker->reader;
    archive_read_support_format_tar(reader);
    archive_read_support_format_empty(reader);
    if (archive_read_open(reader, unpacker, NULL, feed, NULL) != ARCHIVE_OK)
        return fail_reader(reader, error);
    for (struct archive_entry *entry; tar_read_header(reader, &entry, error);) {
        if (!entry)
            return unpacker->kind == ARCHIVE_OF_LAYER ||
                   archive_filter_bytes(reader, 0) > archive_read_header_position(reader) ||
                   fail(error, TINE_ERROR_INVALID, "the archive is cut short: it has no end mark");
        if (!take_entry(unpacker, entry, error)) {
            g_autofree char *quoted = name_quote(archive_entry_pathname(entry));
            return fail_context(error, "%s", quoted);
        }
    }
    return false;
}

bool rootfs_unpack(Rootfs *rootfs, Decoder *decoder, ArchiveKind kind, GError **error)
{
    g_autoptr(TarReader) reader = archive_read_new();
    Unpacker unpacker = {.rootfs = rootfs, .kind = kind, .reader = reader, .decoder = decoder};
    rootfs_begin_layer(rootfs);
    bool taken = take_entries(&unpacker, error);
    for (const void *rest; taken && feed(reader, &unpacker, &rest) > 0;)
        continue;
    if (!unpacker.feed_error)
        return taken;
    g_clear_error(error);
    g_propagate_error(error, unpacker.feed_error);
    return false;
}
