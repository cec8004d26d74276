/* tine-tar FOLDER [IGNORE-FILE]: writes a folder to stdout as a tar archive, without sockets,
 * devices and what the .dockerignore excludes. `tine` starts it for a build's context or an OCI
 * layout. It is a separate program because loading libarchive would slow the start of every verb.
 *
 * Build cache keys depend on the entries, so they have only what the engine copies: no owners, and
 * times in whole seconds. On failure, stderr has the message alone, for `tine` to report. */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "cow-store/base/scope.h"
#include "grpc-api/clients/cli/image/sources.h"
#include "grpc-api/clients/common/copy/tree-path.h"
#include "grpc-api/clients/common/copy/walker.h"
#include "guest-agent/inode/attributes.h"

typedef struct archive_entry Entry;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Entry, archive_entry_free)

typedef struct {
    struct archive *archive;
    const char *top;
    char *path;             /* of the latest entry, beginning with `top` */
    uint64_t missing_bytes; /* of its content */
} Tar;

static bool fail_writing(const Tar *tar, GError **error)
{
    return fail(error, TINE_ERROR_FAILED, "cannot archive %s: %s", tar->path ?: tar->top,
                archive_error_string(tar->archive));
}

static bool fail_changed(const Tar *tar, GError **error)
{
    return fail(error, TINE_ERROR_FAILED, "%s changed its size while it was read", tar->path);
}

/* The header needs them, and the walk would give them only after the content. ACLs and security
 * labels are left out, since they name the host's users and policy. */
static bool add_attributes(Entry *entry, const char *path, GError **error)
{
    static AttributeReader found;
    auto_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    bool listed = fd >= 0 && attribute_reader_begin(&found, fd);
    while (listed && attribute_reader_next(&found))
        if (g_str_has_prefix(found.name, "user.") || g_str_equal(found.name, ATTRIBUTE_CAPABILITY))
            archive_entry_xattr_add_entry(entry, found.name, found.value, found.value_size);
    return errno == 0 || fail_errno(error, "cannot read the extended attributes of %s", path);
}

static bool write_header(Tar *tar, const Tine__V1__FileInfo *info, GError **error)
{
    static const mode_t types[] = {
        [TINE__V1__FILE_TYPE__FILE_TYPE_FILE] = AE_IFREG,
        [TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY] = AE_IFDIR,
        [TINE__V1__FILE_TYPE__FILE_TYPE_SYMLINK] = AE_IFLNK,
        [TINE__V1__FILE_TYPE__FILE_TYPE_HARD_LINK] = AE_IFREG,
        [TINE__V1__FILE_TYPE__FILE_TYPE_FIFO] = AE_IFIFO,
    };
    g_autofree char *path = bytes_to_string(info->path);
    g_autofree char *target = bytes_to_string(info->link_target);
    g_free(tar->path);
    tar->path = g_build_filename(tar->top, path, NULL);
    tar->missing_bytes = info->size_bytes;

    g_autoptr(Entry) entry = archive_entry_new();
    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, types[info->type] | info->mode);
    archive_entry_set_mtime(entry, MAX(info->modified_unix_s, 0), 0);
    archive_entry_set_size(entry, (la_int64_t)info->size_bytes);
    if (info->type == TINE__V1__FILE_TYPE__FILE_TYPE_SYMLINK)
        archive_entry_set_symlink(entry, target);
    else if (info->type == TINE__V1__FILE_TYPE__FILE_TYPE_HARD_LINK)
        archive_entry_set_hardlink(entry, target);
    else if (types[info->type] != AE_IFIFO && !add_attributes(entry, tar->path, error))
        return false;
    return archive_write_header(tar->archive, entry) == ARCHIVE_OK || fail_writing(tar, error);
}

static bool write_part(const Tine__V1__TreePart *part, void *data, GError **error)
{
    Tar *tar = data;
    bool is_entry = part->part_case == TINE__V1__TREE_PART__PART_ENTRY;
    if (is_entry ? tar->missing_bytes > 0 : part->data.len > tar->missing_bytes)
        return fail_changed(tar, error);
    if (is_entry)
        return part->entry->type == TINE__V1__FILE_TYPE__FILE_TYPE_OTHER ||
               part->entry->path.len == 0 || write_header(tar, part->entry, error);
    tar->missing_bytes -= part->data.len;
    return archive_write_data(tar->archive, part->data.data, part->data.len) >= 0 ||
           fail_writing(tar, error);
}

static TreeChoice choose(const char *path, const void *ignore)
{
    if (!ignore_excludes(ignore, path))
        return TREE_TAKE;
    return ignore_may_except_within(ignore, path) ? TREE_SEARCH : TREE_SKIP;
}

/* These options let a file's name and an attribute's name hold any bytes. */
static bool write_folder(Tar *tar, const Ignore *ignore, GError **error)
{
    archive_write_set_format_pax_restricted(tar->archive);
    if (archive_write_set_options(tar->archive, "hdrcharset=BINARY,xattrheader=LIBARCHIVE") < 0 ||
        archive_write_open_fd(tar->archive, STDOUT_FILENO) < 0)
        return fail_writing(tar, error);
    WalkOptions options = {.follow = true, .filter = &(TreeFilter){choose, ignore}};
    return tree_walk(tar->top, options, write_part, tar, error) &&
           (tar->missing_bytes == 0 || fail_changed(tar, error)) &&
           (archive_write_close(tar->archive) == ARCHIVE_OK || fail_writing(tar, error));
}

int main(int argc, char **argv)
{
    if (argc != 2 && argc != 3) {
        fputs("tine-tar: this program is for 'tine' to start\n", stderr);
        return EXIT_FAILURE;
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(Ignore) ignore = dockerignore_load(argv[2], &error);
    static Tar tar; /* never freed, since libarchive would then finish an archive that failed */
    tar = (Tar){.archive = archive_write_new(), .top = argv[1]};
    if (ignore && write_folder(&tar, ignore, &error))
        return EXIT_SUCCESS;
    close(STDOUT_FILENO); /* `tine` reads stderr only after that */
    fputs(error->message, stderr);
    return EXIT_FAILURE;
}
