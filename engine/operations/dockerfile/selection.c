#include "engine/operations/dockerfile/selection.h"

#include <inttypes.h>

#include "cow-store/store/page.h"
#include "images/dockerfile/wildcard.h"

enum {
    /* Symlinks and repeated sources can make a selection larger than its context. */
    MAX_SELECTED = 4 * 1000 * 1000
};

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
        g_autofree char *name = g_utf8_make_valid(match->name, -1);
        return fail(error, TINE_ERROR_NOT_FOUND,
                    "the symlink '%.200s' leads to nothing within the context", name);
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
} Digesting;

/* The store's SHA-256 uses the CPU's instructions for it, and GLib's does not. */
static bool digest_piece(const uint8_t *bytes, size_t size, void *data, GError **error)
{
    const Digesting *digesting = data;
    PageId id = page_id_of(bytes, size);
    g_checksum_update(digesting->digest, id.bytes, sizeof id.bytes);
    return task_check(digesting->task, error);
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
        if (!context_read(selection->context, file, digest_piece, &(Digesting){digest, task},
                          error))
            return false;
        if (file->attributes)
            g_tree_foreach(file->attributes, digest_attribute, digest);
    }
    return true;
}
