#include "images/assemble/ignored.h"

#include <limits.h>
#include <string.h>

#include "cow-store/base/file.h"
#include "images/git/repository.h"
#include "images/programs/assembler.h"

/* Git never sees the guest's config. Only the length of the index's hashes is taken from it. */
static bool put_config(const Repository *repository, const char *given, size_t size, GError **error)
{
    static const char config[] =
        "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n";
    g_autofree char *text = g_strndup(given ?: "", size);
    g_autofree char *path = g_build_filename(repository->git_directory, "config", NULL);
    return !g_regex_match_simple("objectformat\\W+sha256", text, G_REGEX_RAW | G_REGEX_CASELESS,
                                 0) ||
           file_save(path, config, strlen(config), error);
}

static bool put_file(const Repository *repository, const char *name, GVariant *content,
                     GError **error)
{
    size_t size;
    const char *data = g_variant_get_fixed_array(content, &size, 1);
    if (g_str_equal(name, ".git/config"))
        return put_config(repository, data, size, error);
    g_autofree char *path = NULL;
    if (g_regex_match_simple("^\\.git/(index|info/exclude|sharedindex\\.\\w+)\\z", name,
                             G_REGEX_RAW, 0))
        path = g_build_filename(repository->git_directory, strchr(name, '/'), NULL);
    else if (g_str_equal(name, ".gitignore") || g_str_has_suffix(name, "/.gitignore"))
        path = g_build_filename(repository->work_tree, name, NULL);
    if (!path || strlen(path) >= PATH_MAX)
        return true;
    g_autofree char *folder = g_path_get_dirname(path);
    return directory_make(folder, 0700, error) && file_save(path, data, size, error);
}

static bool put_files(const Repository *repository, GVariant *files, GError **error)
{
    for (size_t i = 0; i < g_variant_n_children(files); i++) {
        const char *name;
        g_autoptr(GVariant) content = NULL;
        g_variant_get_child(files, i, "(^&ay@ay)", &name, &content);
        if (!put_file(repository, name, content, error))
            return false;
    }
    return true;
}

/* If the index cannot be read, any file may be tracked, so none counts as ignored. */
static bool write_answers(int fd, const Repository *repository, const char **given, GError **error)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    for (; *given; given++)
        g_ptr_array_add(paths, (void *)*given);
    g_autoptr(GHashTable) ignored = repository_find_ignored(repository, paths, error);
    if (!ignored)
        return false;
    g_autoptr(GHashTable) tracked = repository_list_tracked(repository, NULL);
    g_autofree uint8_t *answers = g_malloc0(paths->len);
    for (size_t i = 0; tracked && i < paths->len; i++)
        answers[i] = g_hash_table_contains(ignored, paths->pdata[i]) &&
                     !g_hash_table_contains(tracked, paths->pdata[i]);
    return file_write_at(fd, answers, paths->len, 0) ||
           fail_errno(error, "cannot write the answer");
}

bool ignored_answer(int query_fd, const char *directory, GError **error)
{
    g_autoptr(GMappedFile) mapped = g_mapped_file_new_from_fd(query_fd, false, NULL);
    if (!mapped)
        return fail_errno(error, "cannot read the query");
    g_autoptr(GBytes) bytes = g_mapped_file_get_bytes(mapped);
    g_autoptr(GVariant) query = g_variant_ref_sink(
        g_variant_new_from_bytes(G_VARIANT_TYPE(ASSEMBLE_IGNORE_QUERY), bytes, true));
    g_autoptr(GVariant) files = NULL;
    g_autofree const char **paths = NULL;
    g_variant_get(query, "(@a(ayay)^a&ay)", &files, &paths);

    g_autofree char *work_tree = g_build_filename(directory, "tree", NULL);
    g_autoptr(Repository) repository = directory_make(work_tree, 0700, error)
                                           ? repository_new_temporary(work_tree, "", error)
                                           : NULL;
    if (!repository)
        return false;
    repository->skips_global_excludes = true;
    return put_files(repository, files, error) && write_answers(query_fd, repository, paths, error);
}
