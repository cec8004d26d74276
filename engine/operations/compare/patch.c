/* libgit2 makes the hunks, or the binary delta. It knows nothing of a buffer's mode, so the header
 * above them is written here. */
#include "engine/operations/compare/patch.h"

#include <git2.h>
#include <string.h>
#include <sys/mman.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/host/runtime.h"
#include "images/programs/assembler.h"
#include "snapshot/name.h"

enum {
    MAX_FILE_BYTES = 64 << 20,
    /* Of one repository's index and rules: about a million tracked files. */
    MAX_GIT_BYTES = 128 << 20,
};

/* One side of a change. A mode of 0 is no file. */
typedef struct {
    git_filemode_t mode;
    GBytes *content;
} Blob;

static void blob_clear(Blob *blob)
{
    g_clear_pointer(&blob->content, g_bytes_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Blob, blob_clear)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_patch, git_patch_free)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(git_buf, git_buf_dispose)

static git_filemode_t mode_of(const ListedFile *file)
{
    if (file && file->link_target)
        return GIT_FILEMODE_LINK;
    if (!file || file->type != AGENT__FILE_TYPE__FILE_TYPE_FILE)
        return GIT_FILEMODE_UNREADABLE;
    return file->mode & 0100 ? GIT_FILEMODE_BLOB_EXECUTABLE : GIT_FILEMODE_BLOB;
}

static bool blob_load(Blob *blob, const ScanResult *scan, const ListedFile *file, GError **error)
{
    if (!blob->mode)
        return true;
    if (file->link_target) {
        blob->content = g_bytes_new(file->link_target, strlen(file->link_target));
        return true;
    }
    if (file->size_bytes > MAX_FILE_BYTES) {
        g_autofree char *quoted = name_quote(file->path);
        return fail(error, TINE_ERROR_EXHAUSTED,
                    "%s has over 64 MiB, too much for a patch; 'tine cp' can fetch it", quoted);
    }
    void *content = g_malloc(file->size_bytes + 1);
    blob->content = g_bytes_new_take(content, file->size_bytes);
    return scan_result_read(scan, file, content, file->size_bytes, 0, error);
}

static size_t blob_size(const Blob *blob)
{
    return blob->content ? g_bytes_get_size(blob->content) : 0;
}

static const void *blob_data(const Blob *blob)
{
    return blob_size(blob) ? g_bytes_get_data(blob->content, NULL) : "";
}

static void append_id(GString *patch, const Blob *blob)
{
    git_oid id = {0};
    if (blob->mode)
        git_odb_hash(&id, blob_data(blob), blob_size(blob), GIT_OBJECT_BLOB);
    g_string_append(patch, git_oid_tostr_s(&id));
}

/* In C's quotes unless it is plain, so that no name can forge a line or reach a terminal. */
static char *quote_path(char side, const char *path)
{
    g_autoptr(GString) escaped = g_string_new(NULL);
    for (const char *each = path; *each; each++)
        if (g_ascii_isprint(*each) && *each != '"' && *each != '\\')
            g_string_append_c(escaped, *each);
        else
            g_string_append_printf(escaped, "\\%03o", (unsigned char)*each);
    bool plain = escaped->len == strlen(path) && !strchr(path, ' ');
    return g_strdup_printf(plain ? "%c/%s" : "\"%c/%s\"", side, escaped->str);
}

static void append_modes(GString *patch, const Blob *before, const Blob *after)
{
    if (!before->mode)
        g_string_append_printf(patch, "new file mode %o\n", after->mode);
    else if (!after->mode)
        g_string_append_printf(patch, "deleted file mode %o\n", before->mode);
    else if (before->mode != after->mode)
        g_string_append_printf(patch, "old mode %o\nnew mode %o\n", before->mode, after->mode);
}

static bool compare_blobs(git_buf *text, const Blob *before, const Blob *after, GError **error)
{
    static gsize started;
    if (g_once_init_enter(&started)) {
        git_libgit2_init();
        g_once_init_leave(&started, 1);
    }
    git_diff_options options;
    git_diff_options_init(&options, GIT_DIFF_OPTIONS_VERSION);
    options.flags = GIT_DIFF_SHOW_BINARY;
    g_autoptr(git_patch) patch = NULL;
    if (git_patch_from_buffers(&patch, blob_data(before), blob_size(before), NULL, blob_data(after),
                               blob_size(after), NULL, &options) == 0 &&
        git_patch_to_buf(text, patch) == 0)
        return true;
    const git_error *cause = git_error_last();
    return fail(error, TINE_ERROR_FAILED, "libgit2 failed: %s", cause ? cause->message : "");
}

/* What follows libgit2's own header, which has no text of the guest's. */
static const char *find_body(const git_buf *text)
{
    const char *line = text->size ? text->ptr : "";
    while (*line && !g_str_has_prefix(line, "@@ ") && !g_str_has_prefix(line, "GIT binary patch")) {
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    return *line ? line : NULL;
}

static bool append_change(GString *patch, const char *path, const Blob *before, const Blob *after,
                          GError **error)
{
    g_auto(git_buf) text = GIT_BUF_INIT;
    if (!compare_blobs(&text, before, after, error))
        return false;
    const char *body = find_body(&text);
    if (!body && before->mode == after->mode)
        return true;

    g_autofree char *old_name = quote_path('a', path);
    g_autofree char *new_name = quote_path('b', path);
    g_string_append_printf(patch, "diff --git %s %s\n", old_name, new_name);
    append_modes(patch, before, after);
    if (!body)
        return true;
    g_string_append(patch, "index ");
    append_id(patch, before);
    g_string_append(patch, "..");
    append_id(patch, after);
    if (before->mode == after->mode)
        g_string_append_printf(patch, " %o", after->mode);
    g_string_append_c(patch, '\n');
    if (*body == '@')
        g_string_append_printf(patch, "--- %s\n+++ %s\n", before->mode ? old_name : "/dev/null",
                               after->mode ? new_name : "/dev/null");
    g_string_append_len(patch, body, text.ptr + text.size - body);
    return true;
}

static bool is_gits_own(const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++)
        if (g_ascii_strcasecmp(*name, ".git") == 0)
            return true;
    return false;
}

/* Whether a patch can carry the file, which may be NULL. */
static bool patch_takes(const ListedFile *file)
{
    return mode_of(file) && !is_gits_own(file->path);
}

bool patch_append(GString *patch, const ScanResult *before, const ScanResult *after,
                  const Change *change, const char *folder, GError **error)
{
    const ListedFile *file = change->after ?: change->before;
    const char *path = path_below(file->path, folder);
    if (!path || !*path || is_gits_own(path))
        return true;

    g_auto(Blob) old = {.mode = mode_of(change->before)};
    g_auto(Blob) new = {.mode = mode_of(change->after)};
    bool was_link = old.mode == GIT_FILEMODE_LINK, is_link = new.mode == GIT_FILEMODE_LINK;
    bool same_content = old.mode && new.mode && !was_link && !is_link && !change->content_differs;
    if (!same_content && (!blob_load(&old, before, change->before, error) ||
                          !blob_load(&new, after, change->after, error)))
        return false;
    if (!old.mode || !new.mode || was_link == is_link)
        return append_change(patch, path, &old, &new, error);
    return append_change(patch, path, &old, &(Blob){0}, error) &&
           append_change(patch, path, &(Blob){0}, &new, error);
}

/* Ignored files. The rules and the index are the guest's, so libgit2 reads them in tine-assemble,
 * which is confined. */

/* The ListedFiles of one working tree. Those that are in none count as one at "/". */
typedef struct {
    GPtrArray *git_files;
    GPtrArray *changed;
    GPtrArray *named; /* those of the kept paths that lie below its top, borrowed */
} WorkTree;

static void work_tree_free(void *data)
{
    WorkTree *tree = data;
    g_ptr_array_unref(tree->git_files);
    g_ptr_array_unref(tree->changed);
    g_ptr_array_unref(tree->named);
    g_free(tree);
}

static bool has_git_file(const ScanResult *scan, const char *top, const char *name)
{
    g_autofree char *path = g_build_filename(top, ".git", name, NULL);
    return listed_file_find(scan->listing->git_files, path) != NULL;
}

/* The nearest above `path`. `trees` has them by their tops. */
static WorkTree *work_tree_of(GHashTable *trees, const ScanResult *scan, const char *path)
{
    g_autofree char *top = g_strdup(path);
    for (bool found = false; !found && top[1];) {
        top[MAX(strrchr(top, '/') - top, 1)] = '\0';
        found = has_git_file(scan, top, "HEAD");
    }
    WorkTree *tree = g_hash_table_lookup(trees, top);
    if (!tree) {
        tree = g_memdup2(&(WorkTree){g_ptr_array_new(), g_ptr_array_new(), g_ptr_array_new()},
                         sizeof *tree);
        g_hash_table_insert(trees, g_steal_pointer(&top), tree);
    }
    return tree;
}

static bool needs_query(const WorkTree *tree)
{
    uint64_t size_bytes = 0;
    for (size_t i = 0; i < tree->git_files->len; i++)
        size_bytes += MIN(((ListedFile *)tree->git_files->pdata[i])->size_bytes, MAX_GIT_BYTES);
    return tree->changed->len > 0 && size_bytes > 0 && size_bytes < MAX_GIT_BYTES;
}

static GVariant *query_new(const WorkTree *tree, const char *top, const ScanResult *scan,
                           GError **error)
{
    g_auto(GVariantBuilder) files = G_VARIANT_BUILDER_INIT(G_VARIANT_TYPE("a(ayay)"));
    for (size_t i = 0; i < tree->git_files->len; i++) {
        const ListedFile *file = tree->git_files->pdata[i];
        g_autofree void *content = g_malloc(file->size_bytes + 1);
        if (!scan_result_read(scan, file, content, file->size_bytes, 0, error))
            return NULL;
        g_variant_builder_add(
            &files, "(^ay@ay)", path_below(file->path, top),
            g_variant_new_fixed_array(G_VARIANT_TYPE_BYTE, content, file->size_bytes, 1));
    }
    g_auto(GVariantBuilder) paths = G_VARIANT_BUILDER_INIT(G_VARIANT_TYPE("aay"));
    for (size_t i = 0; i < tree->changed->len; i++)
        g_variant_builder_add(&paths, "^ay",
                              path_below(((ListedFile *)tree->changed->pdata[i])->path, top));
    for (size_t i = 0; i < tree->named->len; i++) {
        g_autofree char *folder = g_strconcat(path_below(tree->named->pdata[i], top), "/", NULL);
        g_variant_builder_add(&paths, "^ay", folder);
    }
    return g_variant_ref_sink(g_variant_new(ASSEMBLE_IGNORE_QUERY, &files, &paths));
}

/* `answers` are those for the named paths. */
static bool is_below_ignored_name(const WorkTree *tree, const uint8_t *answers,
                                  const ListedFile *file)
{
    for (size_t i = 0; i < tree->named->len; i++)
        if (answers[i] && path_below(file->path, tree->named->pdata[i]))
            return true;
    return false;
}

static bool query_ask(GVariant *query, const WorkTree *tree, GHashTable *ignored, Task *task,
                      GError **error)
{
    auto_fd int fd = memfd_create("query", MFD_CLOEXEC);
    if (fd < 0 || !file_write_at(fd, g_variant_get_data(query), g_variant_get_size(query), 0))
        return fail_errno(error, "cannot write the ignore rules");
    QemuUser user;
    if (!qemu_user_find(&user, error) ||
        !assemble_run(&(ImageBuildOptions){.uid = user.uid, .gid = user.gid},
                      (const char *[]){"--ignored", NULL}, fd, task, error))
        return false;
    size_t count = tree->changed->len;
    g_autofree uint8_t *answers = g_malloc(count + tree->named->len);
    if (!file_read_at(fd, answers, count + tree->named->len, 0))
        return fail_errno(error, "cannot read the answer");
    for (size_t i = 0; i < count; i++)
        if (answers[i] && !is_below_ignored_name(tree, answers + count, tree->changed->pdata[i]))
            g_hash_table_add(ignored, tree->changed->pdata[i]);
    return true;
}

/* Adds those of `changed` that git ignores to the set `ignored`. */
static bool find_ignored(const ScanResult *scan, const GPtrArray *changed, const char *const *kept,
                         bool needs_index, GHashTable *ignored, Task *task, GError **error)
{
    g_autoptr(GHashTable) trees =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, work_tree_free);
    for (size_t i = 0; i < scan->listing->git_files->len; i++) {
        ListedFile *file = scan->listing->git_files->pdata[i];
        g_ptr_array_add(work_tree_of(trees, scan, file->path)->git_files, file);
    }
    for (size_t i = 0; i < changed->len; i++) {
        ListedFile *file = changed->pdata[i];
        g_ptr_array_add(work_tree_of(trees, scan, file->path)->changed, file);
    }
    for (const char *const *path = kept; *path; path++)
        if (!g_str_equal(*path, "/"))
            g_ptr_array_add(work_tree_of(trees, scan, *path)->named, (void *)*path);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, trees);
    for (void *top, *tree; g_hash_table_iter_next(&iterator, &top, &tree);) {
        if (!needs_query(tree) || (needs_index && !has_git_file(scan, top, "index")))
            continue;
        g_autoptr(GVariant) query = query_new(tree, top, scan, error);
        if (!query || !query_ask(query, tree, ignored, task, error))
            return false;
    }
    return true;
}

static void add_candidate(GPtrArray *candidates, const ListedFile *file, const char *const *kept)
{
    if (patch_takes(file) && !g_strv_contains(kept, file->path))
        g_ptr_array_add(candidates, (void *)file);
}

static bool change_is_ignored(const Change *change, GHashTable *ignored)
{
    int taken = patch_takes(change->before) + patch_takes(change->after);
    return taken > 0 && taken == g_hash_table_contains(ignored, change->before) +
                                     g_hash_table_contains(ignored, change->after);
}

bool changes_drop_ignored(GArray *changes, const ScanResult *before, const ScanResult *after,
                          const char *const *kept, Task *task, GError **error)
{
    g_autoptr(GPtrArray) old = g_ptr_array_new();
    g_autoptr(GPtrArray) new = g_ptr_array_new();
    for (size_t i = 0; i < changes->len; i++) {
        add_candidate(old, g_array_index(changes, Change, i).before, kept);
        add_candidate(new, g_array_index(changes, Change, i).after, kept);
    }
    g_autoptr(GHashTable) ignored = g_hash_table_new(NULL, NULL);
    if (!find_ignored(before, old, kept, true, ignored, task, error) ||
        !find_ignored(after, new, kept, false, ignored, task, error))
        return false;
    unsigned count = 0;
    for (size_t i = 0; i < changes->len; i++)
        if (!change_is_ignored(&g_array_index(changes, Change, i), ignored))
            g_array_index(changes, Change, count++) = g_array_index(changes, Change, i);
    g_array_set_size(changes, count);
    return true;
}
