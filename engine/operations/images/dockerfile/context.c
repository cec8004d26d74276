/* libarchive reads the archive's headers once, and each file is indexed with the offset of its
 * content. Content is later read straight from the archive. */
#include "engine/operations/images/dockerfile/context.h"

#include <archive.h>
#include <archive_entry.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/limits.h>
#include <unistd.h>

#include "cow-store/base/file.h"
#include "cow-store/base/text.h"
#include "cow-store/store/page.h"
#include "images/dockerfile/wildcard.h"
#include "snapshot/name.h"

enum {
    MAX_FILES = 2 * 1000 * 1000,
    MAX_LINKS_FOLLOWED = 40,
    MAX_ATTRIBUTES_MIB = 256,
    ATTRIBUTE_OVERHEAD_BYTES = 128, /* what one takes in memory besides its name and value */
    PIECE_BYTES = 64 * 1024,
    BLOCK_BYTES = 4096,
    /* Symlinks and repeated sources can make a selection larger than its context. */
    MAX_SELECTED = 4 * 1000 * 1000,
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

/* What `path` leads to from `folder`, or NULL. Symlinks are followed as if the context were the
 * root of a file system. */
static const ContextFile *context_resolve(const ContextFile *folder, const char *path)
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

/* Selecting */

static void selected_clear(void *data)
{
    g_free(((Selected *)data)->path);
}

static bool check_count(size_t count, GError **error)
{
    return count <= MAX_SELECTED ||
           fail(error, TINE_ERROR_EXHAUSTED, "it matches more than %d files", MAX_SELECTED);
}

static void add_content(Selection *selection, const ContextFile *folder, const char *prefix)
{
    for (GTreeNode *node = g_tree_node_first(folder->children); node;
         node = g_tree_node_next(node)) {
        const ContextFile *file = g_tree_node_value(node);
        Selected selected = {g_strconcat(prefix, *prefix ? "/" : "", file->name, NULL), file};
        g_array_append_val(selection->files, selected);
        if (S_ISDIR(file->mode))
            add_content(selection, file, selected.path);
    }
}

/* The children of `folder` that `pattern` matches. Symlinks among them are not followed. */
static void add_matches(GPtrArray *matches, const ContextFile *folder, const GRegex *pattern)
{
    for (GTreeNode *node = g_tree_node_first(folder->children); node; node = g_tree_node_next(node))
        if (wildcard_matches(pattern, g_tree_node_key(node)))
            g_ptr_array_add(matches, g_tree_node_value(node));
}

/* Goes one name down from each of `places`. */
static GPtrArray *descend(GPtrArray *places, const char *name, GError **error)
{
    g_autoptr(GRegex) pattern = NULL;
    if (strpbrk(name, WILDCARD_CHARACTERS) && !(pattern = wildcard_compile(name, error)))
        return NULL;
    g_autoptr(GPtrArray) matches = g_ptr_array_new();
    for (unsigned i = 0; i < places->len; i++) {
        const ContextFile *place = places->pdata[i];
        const ContextFile *folder = context_resolve(place->parent, place->name);
        if (!folder || !S_ISDIR(folder->mode))
            continue;
        if (pattern)
            add_matches(matches, folder, pattern);
        else if (g_tree_lookup(folder->children, name))
            g_ptr_array_add(matches, g_tree_lookup(folder->children, name));
        if (!check_count(matches->len, error))
            return NULL;
    }
    return g_steal_pointer(&matches);
}

static GPtrArray *find_matches(const Context *context, const char *source, GError **error)
{
    if (path_climbs_out(source)) {
        fail(error, TINE_ERROR_INVALID, "'%.200s' is outside the context; see --context", source);
        return NULL;
    }
    g_autofree char *clean = path_join_clean("/", source);
    g_auto(GStrv) names = g_strsplit(clean + 1, "/", -1);
    GPtrArray *places = g_ptr_array_new();
    g_ptr_array_add(places, context->top);
    for (GStrv name = names; places && *name; name++) {
        g_autoptr(GPtrArray) above = places;
        places = descend(above, *name, error);
    }
    return places;
}

/* A source that is a symlink stands for what it leads to, under its own name. */
static bool add_match(Selection *selection, const ContextFile *match, GError **error)
{
    const ContextFile *file = context_resolve(match->parent, match->name);
    if (!file) {
        g_autofree char *name = text_escape(match->name, strnlen(match->name, 200));
        return fail(error, TINE_ERROR_NOT_FOUND,
                    "the symlink '%s' leads to nothing within the context", name);
    }
    if (S_ISDIR(file->mode)) {
        selection->folder_sources++;
        add_content(selection, file, "");
    } else {
        selection->file_sources++;
        Selected selected = {g_strdup(match->name), file};
        g_array_append_val(selection->files, selected);
    }
    return check_count(selection->files->len, error);
}

static bool add_source(Selection *selection, const char *source, GError **error)
{
    g_autoptr(GPtrArray) matches = find_matches(selection->context, source, error);
    if (!matches)
        return false;
    if (matches->len == 0 && !strpbrk(source, "*?["))
        return fail(error, TINE_ERROR_NOT_FOUND,
                    "the context has no '%.200s', or .dockerignore leaves it out", source);
    for (unsigned i = 0; i < matches->len; i++)
        if (!add_match(selection, matches->pdata[i], error))
            return false;
    return true;
}

Selection *selection_new(const Context *context, GStrv sources, GError **error)
{
    g_autoptr(Selection) selection = g_new(Selection, 1);
    *selection =
        (Selection){.context = context, .files = g_array_new(false, false, sizeof(Selected))};
    g_array_set_clear_func(selection->files, selected_clear);
    for (GStrv source = sources; *source; source++)
        if (!add_source(selection, *source, error))
            return NULL;
    return g_steal_pointer(&selection);
}

void selection_free(Selection *selection)
{
    g_array_unref(selection->files);
    g_free(selection);
}

typedef struct {
    GChecksum *digest;
    Task *task;
} DigestState;

/* The store's SHA-256 uses the CPU's instructions for it, and GLib's does not. */
static bool digest_piece(const uint8_t *bytes, size_t size, void *data, GError **error)
{
    const DigestState *state = data;
    PageId id = page_id_of(bytes, size);
    g_checksum_update(state->digest, id.bytes, sizeof id.bytes);
    return task_check(state->task, error);
}

static void digest_text(GChecksum *digest, const char *text)
{
    g_checksum_update(digest, (const uint8_t *)text, (gssize)strlen(text) + 1);
}

/* No path begins with a slash, so this cannot be taken for the next file. */
static gboolean digest_attribute(void *name, void *value, void *digest)
{
    g_autofree char *content = g_compute_checksum_for_bytes(G_CHECKSUM_SHA256, value);
    g_autofree char *text = g_strconcat("/", content, name, NULL);
    digest_text(digest, text);
    return false;
}

bool selection_digest(const Selection *selection, GChecksum *digest, Task *task, GError **error)
{
    digest_text(digest, selection->folder_sources > 0 ? "folders" : "files");
    for (unsigned i = 0; i < selection->files->len; i++) {
        const Selected *selected = &g_array_index(selection->files, Selected, i);
        const ContextFile *file = selected->file;
        g_autofree char *numbers = g_strdup_printf("%o %" PRIu64, file->mode, file->size_bytes);
        digest_text(digest, selected->path);
        digest_text(digest, numbers);
        digest_text(digest, file->target ?: "");
        if (!context_read(selection->context, file, digest_piece, &(DigestState){digest, task},
                          error))
            return false;
        if (file->attributes)
            g_tree_foreach(file->attributes, digest_attribute, digest);
    }
    return true;
}
