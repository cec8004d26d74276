#include "engine/operations/dockerfile/context.h"

#include <archive.h>
#include <archive_entry.h>
#include <limits.h>
#include <linux/limits.h>
#include <unistd.h>

#include "cow-store/base/file.h"
#include "snapshot/name.h"

enum {
    MAX_FILES = 2 * 1000 * 1000,
    MAX_LINKS_FOLLOWED = 40,
    MAX_ATTRIBUTES_MIB = 256,
    ATTRIBUTE_OVERHEAD_BYTES = 128, /* what one takes in memory besides its name and value */
    PIECE_BYTES = 64 * 1024,
    BLOCK_BYTES = 4096,
};

typedef struct archive ContextArchive;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ContextArchive, archive_read_free)

static void file_free(void *data)
{
    ContextFile *file = data;
    g_clear_pointer(&file->children, g_tree_unref);
    g_clear_pointer(&file->attributes, g_tree_unref);
    g_free(file->target);
    g_free(file->name);
    g_free(file);
}

static int compare_names(const void *a, const void *b, void *data)
{
    return strcmp(a, b);
}

/* Also what stands for a folder that the archive only implies. */
static ContextFile *folder_new(const char *name, ContextFile *parent)
{
    ContextFile *folder = g_new(ContextFile, 1);
    *folder = (ContextFile){
        .name = g_strdup(name),
        .parent = parent ?: folder,
        .mode = S_IFDIR | 0755,
        .modified.tv_sec = g_get_real_time() / G_USEC_PER_SEC,
        .children = g_tree_new_full(compare_names, NULL, NULL, file_free),
    };
    return folder;
}

/* With no links left to follow, a symlink leads nowhere, unless `links_left` is NULL: it then
 * stands for itself. */
static const ContextFile *resolve(const ContextFile *at, const char *path, int *links_left)
{
    while (*path == '/' && at->parent != at)
        at = at->parent;
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (GStrv name = names; at && *name; name++) {
        if (!S_ISDIR(at->mode))
            return NULL;
        if (g_str_equal(*name, ".."))
            at = at->parent;
        else if (**name && !g_str_equal(*name, "."))
            at = g_tree_lookup(at->children, *name);
        if (at && S_ISLNK(at->mode) && links_left)
            at = --*links_left >= 0 ? resolve(at->parent, at->target, links_left) : NULL;
    }
    return at;
}

const ContextFile *context_resolve(const ContextFile *folder, const char *path)
{
    return resolve(folder, path, &(int){MAX_LINKS_FOLLOWED});
}

/* Reading the archive */

typedef struct {
    Context *context;
    ContextArchive *archive;
    size_t count;
    size_t attribute_bytes;
} Indexer;

/* Finds or makes the place of `path`. What is new begins as a folder. */
static ContextFile *make_place(Indexer *indexer, const char *path, GError **error)
{
    ContextFile *at = indexer->context->top;
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (GStrv name = names; *name; name++) {
        if (!**name || g_str_equal(*name, "."))
            continue;
        if (g_str_equal(*name, "..") || !S_ISDIR(at->mode)) {
            fail(error, TINE_ERROR_INVALID, "its path does not lead down through folders");
            return NULL;
        }
        ContextFile *child = g_tree_lookup(at->children, *name);
        if (!child) {
            child = folder_new(*name, at);
            g_tree_insert(at->children, child->name, child);
            indexer->count++;
        }
        at = child;
    }
    return at;
}

static bool read_attributes(Indexer *indexer, struct archive_entry *entry, ContextFile *file,
                            GError **error)
{
    if (archive_entry_xattr_reset(entry) == 0)
        return true;
    file->attributes = g_tree_new_full(compare_names, NULL, g_free, (GDestroyNotify)g_bytes_unref);
    const char *name;
    const void *value;
    for (size_t size; archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK;) {
        if (!*name || strlen(name) > XATTR_NAME_MAX || size > XATTR_SIZE_MAX)
            return fail(error, TINE_ERROR_INVALID,
                        "it has an extended attribute that Linux cannot hold");
        indexer->attribute_bytes += ATTRIBUTE_OVERHEAD_BYTES + strlen(name) + size;
        g_tree_insert(file->attributes, g_strdup(name), g_bytes_new(value, size));
    }
    return indexer->attribute_bytes <= (size_t)MAX_ATTRIBUTES_MIB << 20 ||
           fail(error, TINE_ERROR_EXHAUSTED, "the extended attributes so far are over %d MiB",
                MAX_ATTRIBUTES_MIB);
}

/* What an entry is, apart from its place. A hard link becomes a copy. */
static bool describe(Indexer *indexer, struct archive_entry *entry, ContextFile *file,
                     GError **error)
{
    const char *first_path = archive_entry_hardlink(entry);
    if (first_path) {
        const ContextFile *first = resolve(indexer->context->top, first_path, NULL);
        if (!first || S_ISDIR(first->mode))
            return fail(error, TINE_ERROR_INVALID, "it is a hard link to no earlier file");
        *file = *first;
        return true;
    }
    *file = (ContextFile){
        .mode = archive_entry_mode(entry),
        .modified = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)},
        .target = (char *)archive_entry_symlink(entry),
    };
    if (S_ISREG(file->mode)) {
        file->offset = archive_filter_bytes(indexer->archive, 0);
        file->size_bytes = archive_entry_size(entry);
    }
    if (S_ISLNK(file->mode) &&
        (!file->target || !*file->target || strlen(file->target) >= PATH_MAX))
        return fail(error, TINE_ERROR_INVALID, "its target is empty or too long");
    return archive_entry_sparse_count(entry) == 0 ||
           fail(error, TINE_ERROR_INVALID, "it is stored as a sparse file");
}

static bool add_entry(Indexer *indexer, struct archive_entry *entry, const char *path,
                      GError **error)
{
    ContextFile found = {0};
    if (strlen(path) >= PATH_MAX)
        return fail(error, TINE_ERROR_INVALID, "its path is too long");
    if (!describe(indexer, entry, &found, error))
        return false;
    if (!S_ISREG(found.mode) && !S_ISDIR(found.mode) && !S_ISLNK(found.mode) &&
        !S_ISFIFO(found.mode))
        return true;
    ContextFile *file = make_place(indexer, path, error);
    if (!file)
        return false;
    if (!S_ISDIR(found.mode) && (file->parent == file || g_tree_nnodes(file->children) > 0))
        return fail(error, TINE_ERROR_INVALID, "it is a folder too");

    g_autofree char *replaced = file->target;
    file->target = S_ISLNK(found.mode) ? g_strdup(found.target) : NULL;
    file->mode = found.mode;
    file->modified = found.modified;
    file->offset = found.offset;
    file->size_bytes = found.size_bytes;
    g_autoptr(GTree) replaced_attributes = file->attributes;
    file->attributes = found.attributes ? g_tree_ref(found.attributes) : NULL;
    return archive_entry_hardlink(entry) || read_attributes(indexer, entry, file, error);
}

static bool fail_archive(ContextArchive *archive, GError **error)
{
    return fail(error, TINE_ERROR_INVALID, "it is not a whole, uncompressed tar archive: %s",
                archive_error_string(archive) ?: "it is malformed");
}

/* Without one, it was cut between two entries. No bytes at all are an empty context. */
static bool check_end_mark(ContextArchive *archive, GError **error)
{
    la_int64_t read_bytes = archive_filter_bytes(archive, 0);
    return read_bytes == 0 || read_bytes > archive_read_header_position(archive) ||
           fail(error, TINE_ERROR_INVALID, "it is cut short: it has no end mark");
}

static bool index_archive(Context *context, Task *task, GError **error)
{
    g_autoptr(ContextArchive) archive = archive_read_new();
    archive_read_support_format_tar(archive);
    archive_read_support_format_empty(archive);
    if (archive_read_open_fd(archive, context->fd, BLOCK_BYTES) != ARCHIVE_OK)
        return fail_archive(archive, error);
    Indexer indexer = {.context = context, .archive = archive};
    while (task_check(task, error)) {
        struct archive_entry *entry;
        /* A name outside the locale's characters brings a warning, and keeps its bytes. */
        int status = archive_read_next_header(archive, &entry);
        if (status == ARCHIVE_EOF)
            return check_end_mark(archive, error);
        if ((status != ARCHIVE_OK && status != ARCHIVE_WARN) || !archive_entry_pathname(entry))
            return fail_archive(archive, error);
        if (!add_entry(&indexer, entry, archive_entry_pathname(entry), error)) {
            g_autofree char *quoted = name_quote(archive_entry_pathname(entry));
            return fail_context(error, "%s", quoted);
        }
        if (indexer.count > MAX_FILES)
            return fail(error, TINE_ERROR_EXHAUSTED,
                        "it has more than %d files; leave some out with .dockerignore", MAX_FILES);
    }
    return false;
}

Context *context_open(int fd, Task *task, GError **error)
{
    g_autoptr(Context) context = g_new(Context, 1);
    *context = (Context){fd, folder_new("", NULL)};
    if (index_archive(context, task, error))
        return g_steal_pointer(&context);
    fail_context(error, "cannot read the context");
    return NULL;
}

void context_free(Context *context)
{
    file_free(context->top);
    g_free(context);
}

bool context_read(const Context *context, const ContextFile *file, ContentFunc take, void *data,
                  GError **error)
{
    uint8_t piece[PIECE_BYTES];
    for (uint64_t done = 0; done < file->size_bytes; done += sizeof piece) {
        size_t size = MIN(file->size_bytes - done, sizeof piece);
        if (!file_read_at(context->fd, piece, size, file->offset + done))
            return fail_errno(error, "cannot read the context");
        if (!take(piece, size, data, error))
            return false;
    }
    return true;
}
