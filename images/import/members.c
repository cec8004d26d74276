#include "images/import/members.h"

#include <fcntl.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "images/rootfs/unpack.h"
#include "snapshot/name.h"

enum {
    MAX_MEMBERS = 100 * 1000,
    MAX_NAME_BYTES = 512,
    MAX_LINKS_FOLLOWED = 8,
    BLOCK_BYTES = 16384,
    ID_LENGTH = 64,
};

typedef struct {
    Slice slice;
    char *target; /* of a link, as a key */
} Member;

struct Members {
    GHashTable *index; /* absolute name -> Member; NULL for a folder */
    char *folder;
    int open_fd;
};

static void member_free(void *member)
{
    g_free(((Member *)member)->target);
    g_free(member);
}

void members_free(Members *members)
{
    g_clear_pointer(&members->index, g_hash_table_unref);
    g_free(members->folder);
    fd_clear(&members->open_fd);
    g_free(members);
}

Members *members_of_folder(const char *path)
{
    return g_memdup2(&(Members){.folder = g_strdup(path), .open_fd = -1}, sizeof(Members));
}

static char *key_of(const char *name)
{
    return g_canonicalize_filename(name + strspn(name, "/"), "/");
}

/* Whether `docker save` or an OCI layout could have a member of this name. */
static bool is_container_member(const char *key)
{
    static const char *const names[] = {"/blobs",      "/index.json",   "/manifest.json",
                                        "/oci-layout", "/repositories", NULL};
    return g_strv_contains(names, key) || g_str_has_prefix(key, "/blobs/") ||
           g_str_has_prefix(key, "/sha256:") || strspn(key + 1, "0123456789abcdef") == ID_LENGTH;
}

static Member *member_new(int fd, TarReader *reader, struct archive_entry *entry, const char *key)
{
    Member *member = g_new0(Member, 1);
    g_autofree char *folder = g_path_get_dirname(key);
    if (archive_entry_hardlink(entry))
        member->target = key_of(archive_entry_hardlink(entry));
    else if (archive_entry_symlink(entry))
        member->target = g_canonicalize_filename(archive_entry_symlink(entry), folder);
    /* After a header, the reader stands at the entry's data. */
    member->slice =
        (Slice){fd, (uint64_t)archive_filter_bytes(reader, 0), (uint64_t)archive_entry_size(entry)};
    return member;
}

/* Whether manifest.json begins as that of `docker save` does. */
static bool has_saved_manifest(Members *members)
{
    static const char start[] = "[{\"Config\":";
    char text[sizeof start] = "";
    Slice slice = {0};
    return members_find(members, "manifest.json", &slice, NULL) &&
           slice.size_bytes >= strlen(start) &&
           file_read_at(slice.fd, text, strlen(start), slice.offset) && g_str_equal(text, start);
}

bool members_index(int fd, Members **found, GError **error)
{
    g_autoptr(Members) members = members_of_folder(NULL);
    members->index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, member_free);
    g_autoptr(TarReader) reader = archive_read_new();
    archive_read_support_format_tar(reader);
    if (lseek(fd, 0, SEEK_SET) < 0 || archive_read_open_fd(reader, fd, BLOCK_BYTES) != ARCHIVE_OK)
        return fail(error, TINE_ERROR_INVALID, "the archive is damaged or cut short");

    bool has_others = false;
    for (struct archive_entry *entry; g_hash_table_size(members->index) < MAX_MEMBERS;) {
        if (!tar_read_header(reader, &entry, error))
            return false;
        if (!entry)
            break;
        g_autofree char *key = key_of(archive_entry_pathname(entry));
        if (g_str_equal(key, "/"))
            continue;
        if (strlen(key) > MAX_NAME_BYTES || !is_container_member(key))
            has_others = true;
        else if (archive_entry_filetype(entry) != AE_IFDIR)
            g_hash_table_replace(members->index, g_strdup(key), member_new(fd, reader, entry, key));
    }
    bool is_container = members_have(members, "oci-layout") || has_saved_manifest(members) ||
                        (!has_others && g_hash_table_size(members->index) > 0);
    *found = is_container ? g_steal_pointer(&members) : NULL;
    return true;
}

bool members_have(Members *members, const char *name)
{
    Slice slice;
    return members_find(members, name, &slice, NULL);
}

bool members_find(Members *members, const char *name, Slice *slice, GError **error)
{
    g_autofree char *key = key_of(name);
    g_autofree char *quoted = name_quote(name);
    if (members->folder) {
        g_autofree char *path = g_build_filename(members->folder, key, NULL);
        fd_clear(&members->open_fd);
        members->open_fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        *slice = slice_of_file(members->open_fd);
        return members->open_fd >= 0 || fail(error, TINE_ERROR_INVALID, "%s is missing", quoted);
    }

    const Member *member = g_hash_table_lookup(members->index, key);
    if (!member)
        return fail(error, TINE_ERROR_INVALID, "%s is missing", quoted);
    for (int i = 0; member && member->target && i < MAX_LINKS_FOLLOWED; i++)
        member = g_hash_table_lookup(members->index, member->target);
    if (!member || member->target)
        return fail(error, TINE_ERROR_INVALID, "%s is a link that leads out of the source", quoted);
    *slice = member->slice;
    return true;
}
