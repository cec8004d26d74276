#include "engine/operations/compare/ignored.h"

#include <string.h>
#include <sys/mman.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/operations/compare/patch.h"
#include "engine/host/runtime.h"
#include "images/assembler.h"

enum {
    /* Of one repository's index and rules: about a million tracked files. */
    MAX_GIT_BYTES = 128 << 20
};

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

static bool has_git_file(const Scene *scene, const char *top, const char *name)
{
    g_autofree char *path = g_build_filename(top, ".git", name, NULL);
    return listed_file_find(scene->listing->git_files, path) != NULL;
}

/* The nearest above `path`. `trees` has them by their tops. */
static WorkTree *work_tree_of(GHashTable *trees, const Scene *scene, const char *path)
{
    g_autofree char *top = g_strdup(path);
    for (bool found = false; !found && top[1];) {
        top[MAX(strrchr(top, '/') - top, 1)] = '\0';
        found = has_git_file(scene, top, "HEAD");
    }
    WorkTree *tree = g_hash_table_lookup(trees, top);
    if (!tree) {
        tree = g_memdup2(&(WorkTree){g_ptr_array_new(), g_ptr_array_new(), g_ptr_array_new()},
                         sizeof *tree);
        g_hash_table_insert(trees, g_steal_pointer(&top), tree);
    }
    return tree;
}

static bool is_worth_asking(const WorkTree *tree)
{
    uint64_t size_bytes = 0;
    for (size_t i = 0; i < tree->git_files->len; i++)
        size_bytes += MIN(((ListedFile *)tree->git_files->pdata[i])->size_bytes, MAX_GIT_BYTES);
    return tree->changed->len > 0 && size_bytes > 0 && size_bytes < MAX_GIT_BYTES;
}

static GVariant *query_new(const WorkTree *tree, const char *top, const Scene *scene,
                           GError **error)
{
    g_auto(GVariantBuilder) files = G_VARIANT_BUILDER_INIT(G_VARIANT_TYPE("a(ayay)"));
    for (size_t i = 0; i < tree->git_files->len; i++) {
        const ListedFile *file = tree->git_files->pdata[i];
        g_autofree void *content = g_malloc(file->size_bytes + 1);
        if (!scene_read(scene, file, content, file->size_bytes, 0, error))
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
static bool find_ignored(const Scene *scene, const GPtrArray *changed, const char *const *kept,
                         bool needs_index, GHashTable *ignored, Task *task, GError **error)
{
    g_autoptr(GHashTable) trees =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, work_tree_free);
    for (size_t i = 0; i < scene->listing->git_files->len; i++) {
        ListedFile *file = scene->listing->git_files->pdata[i];
        g_ptr_array_add(work_tree_of(trees, scene, file->path)->git_files, file);
    }
    for (size_t i = 0; i < changed->len; i++) {
        ListedFile *file = changed->pdata[i];
        g_ptr_array_add(work_tree_of(trees, scene, file->path)->changed, file);
    }
    for (const char *const *path = kept; *path; path++)
        if (!g_str_equal(*path, "/"))
            g_ptr_array_add(work_tree_of(trees, scene, *path)->named, (void *)*path);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, trees);
    for (void *top, *tree; g_hash_table_iter_next(&iterator, &top, &tree);) {
        if (!is_worth_asking(tree) || (needs_index && !has_git_file(scene, top, "index")))
            continue;
        g_autoptr(GVariant) query = query_new(tree, top, scene, error);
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

bool changes_drop_ignored(GArray *changes, const Scene *before, const Scene *after,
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
