/* An archive can have an ACL as the kernel's attribute, as text, or both. The attribute comes
 * first, since text may name users whom only the archive's maker knew. */
#include "images/rootfs/attributes.h"

#include <archive.h>
#include <limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

typedef struct posix_acl_xattr_entry Rule;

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

static int compare_rules(const void *first, const void *second)
{
    const Rule *a = first, *b = second;
    return a->e_tag != b->e_tag ? a->e_tag - b->e_tag : (a->e_id > b->e_id) - (a->e_id < b->e_id);
}

static bool take_text_acl(Rootfs *rootfs, Inode *inode, struct archive_entry *entry, int type,
                          const char *attribute, GError **error)
{
    if (archive_entry_acl_reset(entry, type) <= 0)
        return true;
    bool has_attribute = inode->attributes && g_tree_lookup(inode->attributes, attribute);
    g_autoptr(GArray) rules = g_array_new(false, false, sizeof(Rule));
    int own_type, permissions, tag, id;
    const char *name;
    while (archive_entry_acl_next(entry, type, &own_type, &permissions, &tag, &id, &name) ==
           ARCHIVE_OK) {
        Rule rule = {tag_to_linux(tag), permissions & S_IRWXO, (uint32_t)id};
        if (id < 0 && (rule.e_tag == ACL_USER || rule.e_tag == ACL_GROUP) && !has_attribute)
            return fail(error, TINE_ERROR_UNSUPPORTED,
                        "its ACL has a name without an id; make the archive with tar --xattrs");
        /* libarchive puts the owning group's rule in the mode, where Linux has the mask. */
        if (rule.e_tag == ACL_MASK && type == ARCHIVE_ENTRY_ACL_TYPE_ACCESS)
            inode->mode = (inode->mode & ~S_IRWXG) | (mode_t)rule.e_perm << 3;
        g_array_append_val(rules, rule);
    }
    if (has_attribute)
        return true;

    g_array_sort(rules, compare_rules);
    g_autoptr(GByteArray) value = g_byte_array_new();
    const struct posix_acl_xattr_header header = {POSIX_ACL_XATTR_VERSION};
    g_byte_array_append(value, (const uint8_t *)&header, sizeof header);
    g_byte_array_append(value, (const uint8_t *)rules->data, rules->len * sizeof(Rule));
    return rootfs_set_attribute(rootfs, inode, attribute, value->data, value->len, error);
}

bool attributes_take(Rootfs *rootfs, Inode *inode, struct archive_entry *entry, GError **error)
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
