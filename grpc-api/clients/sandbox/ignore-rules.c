#include "grpc-api/clients/sandbox/ignore-rules.h"

#include <string.h>

#include "cow-store/base/file.h"
#include "images/git/repository.h"

struct IgnoreRules {
    char *top; /* the workspace's */
    Repository *repository;
    /* Paths in the repository. */
    GHashTable *tracked;
    GHashTable *tracked_folders;
};

void ignore_rules_free(IgnoreRules *rules)
{
    g_clear_pointer(&rules->tracked, g_hash_table_unref);
    g_hash_table_unref(rules->tracked_folders);
    repository_free(rules->repository);
    g_free(rules->top);
    g_free(rules);
}

/* Takes over `repository`. */
static IgnoreRules *rules_new(const char *top, Repository *repository, GError **error)
{
    g_autoptr(IgnoreRules) rules = g_new(IgnoreRules, 1);
    *rules = (IgnoreRules){g_strdup(top), repository, repository_list_tracked(repository, error),
                           g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    if (!rules->tracked)
        return NULL;
    g_autofree const char **paths =
        (const char **)g_hash_table_get_keys_as_array(rules->tracked, NULL);
    for (const char **path = paths; *path; path++)
        for (const char *slash = *path; (slash = strchr(slash, '/')); slash++)
            g_hash_table_add(rules->tracked_folders, g_strndup(*path, (size_t)(slash - *path)));
    return g_steal_pointer(&rules);
}

static char *path_in_repository(const IgnoreRules *rules, const char *path)
{
    g_autofree char *whole = g_build_filename(rules->top, path, NULL);
    const char *rest = whole + strlen(rules->repository->work_tree);
    return g_strdup(rest + (*rest == '/'));
}

bool ignore_rules_track(const IgnoreRules *rules, const char *path)
{
    g_autofree char *own = path_in_repository(rules, path);
    return g_hash_table_contains(rules->tracked, own) ||
           g_hash_table_contains(rules->tracked_folders, own);
}

GHashTable *ignore_rules_match(const IgnoreRules *rules, const GPtrArray *paths, GError **error)
{
    g_autoptr(GPtrArray) own = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < paths->len; i++)
        g_ptr_array_add(own, path_in_repository(rules, paths->pdata[i]));
    g_autoptr(GHashTable) ignored = repository_find_ignored(rules->repository, own, error);
    if (!ignored)
        return NULL;
    GHashTable *matches = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < paths->len; i++)
        if (g_hash_table_contains(ignored, own->pdata[i]))
            g_hash_table_add(matches, paths->pdata[i]);
    return matches;
}

/* To git, a folder in which it tracks files is its own, whatever `.git` that has. */
bool ignore_rules_find_inner(const IgnoreRules *outer, const char *folder, IgnoreRules **inner,
                             GError **error)
{
    g_autofree char *own = path_in_repository(outer, folder);
    g_autofree char *whole = g_build_filename(outer->top, folder, NULL);
    Repository *repository = NULL;
    if (!g_hash_table_contains(outer->tracked_folders, own) &&
        !repository_find(whole, &repository, error))
        return false;
    *inner = repository ? rules_new(outer->top, repository, error) : NULL;
    return *inner || !repository;
}

/* Settings */

/* ".." is left in, since it may follow a symlink. */
static char *path_from(const char *folder, const char *path)
{
    return g_build_filename(*path == '/' ? "/" : folder, path, NULL);
}

static bool list_named_settings(const Repository *repository, GPtrArray *paths, GError **error)
{
    const char *keys = "^(core\\.excludesfile|include(if\\..*)?\\.path)$";
    const char *arguments[] = {"config", "--show-origin", "--type=path", "-z", "--get-regexp", keys,
                               NULL};
    g_auto(GStrv) words = repository_run(repository, arguments, NULL, error);
    /* "file:ORIGIN", and then "KEY\nVALUE". */
    for (char **word = words; words && word[0] && word[1]; word += 2) {
        const char *colon = strchr(word[0], ':'), *newline = strchr(word[1], '\n');
        if (!colon || !newline || !newline[1])
            continue;
        g_autofree char *origin = path_from(repository->work_tree, colon + 1);
        g_autofree char *beside = g_path_get_dirname(origin);
        const char *folder = g_str_has_prefix(word[1], "core.") ? repository->work_tree : beside;
        g_ptr_array_add(paths, path_from(folder, newline + 1));
    }
    return words != NULL;
}

bool ignore_rules_list_settings(const IgnoreRules *rules, GPtrArray *paths, GError **error)
{
    const Repository *repository = rules->repository;
    const char *arguments[] = {"rev-parse", "--git-common-dir", NULL};
    g_auto(GStrv) lines = repository_run(repository, arguments, NULL, error);
    if (!lines)
        return false;
    g_autofree char *common =
        path_from(repository->work_tree, *lines ? g_strchomp(*lines) : ".git");
    g_ptr_array_add(paths, path_from(common, "config"));
    g_ptr_array_add(paths, path_from(common, "info/exclude"));
    g_ptr_array_add(paths, path_from(g_get_home_dir(), ".gitconfig"));
    g_ptr_array_add(paths, path_from(g_get_user_config_dir(), "git/config"));
    g_ptr_array_add(paths, path_from(g_get_user_config_dir(), "git/ignore"));
    for (const char **name = (const char *[]){"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", NULL};
         *name; name++)
        if (g_getenv(*name))
            g_ptr_array_add(paths, path_from(repository->work_tree, g_getenv(*name)));
    return list_named_settings(repository, paths, error);
}

/* The top */

static bool find_enclosing(const char *folder, Repository **found, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(folder);
    return repository_find(folder, found, error) &&
           (*found || g_str_equal(folder, "/") || find_enclosing(parent, found, error));
}

/* Without its byte order mark, and without a rule that matches everything. */
static void prepend_rules(GString *lines, const char *path)
{
    g_autofree char *text = file_load(path, NULL, NULL);
    g_autoptr(GRegex) unwanted =
        g_regex_new("\\A\\xef\\xbb\\xbf(/?\\*+/? *\\r?$)?|^/?\\*+/? *\\r?$",
                    G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    g_autofree char *kept = g_regex_replace_literal(unwanted, text ?: "", -1, 0, "", 0, NULL);
    g_string_prepend_c(lines, '\n');
    g_string_prepend(lines, kept ?: "");
}

static bool gather_outer_rules(const IgnoreRules *outer, GString *lines, GError **error)
{
    g_autofree char *folder = g_strdup(outer->top);
    while (!g_str_equal(folder, outer->repository->work_tree)) {
        folder[MAX(strrchr(folder, '/') - folder, 1)] = '\0';
        g_autofree char *path = g_build_filename(folder, ".gitignore", NULL);
        prepend_rules(lines, path);
    }
    const char *arguments[] = {"rev-parse", "--git-path", "info/exclude", NULL};
    g_auto(GStrv) path = repository_run(outer->repository, arguments, NULL, error);
    if (path && *path)
        prepend_rules(lines, g_strchomp(*path));
    return path != NULL;
}

static IgnoreRules *rules_new_alone(const char *top, const char *excludes, GError **error)
{
    Repository *repository = repository_new_temporary(top, excludes, error);
    return repository ? rules_new(top, repository, error) : NULL;
}

/* If git ignores the workspace itself, the user cannot mean to send nothing. It is then treated as
 * a repository of its own, to which the rules from above still apply. */
IgnoreRules *ignore_rules_for_top(const char *top, GError **error)
{
    Repository *repository;
    if (!find_enclosing(top, &repository, error))
        return NULL;
    if (!repository)
        return rules_new_alone(top, "", error);
    g_autoptr(IgnoreRules) rules = rules_new(top, repository, error);
    if (!rules || g_str_equal(top, repository->work_tree) || ignore_rules_track(rules, ""))
        return g_steal_pointer(&rules);

    g_autoptr(GPtrArray) itself = g_ptr_array_new();
    g_ptr_array_add(itself, "");
    g_autoptr(GHashTable) ignored = ignore_rules_match(rules, itself, error);
    if (ignored && g_hash_table_size(ignored) == 0)
        return g_steal_pointer(&rules);
    g_autoptr(GString) lines = g_string_new(NULL);
    return ignored && gather_outer_rules(rules, lines, error)
               ? rules_new_alone(top, lines->str, error)
               : NULL;
}

/* --include and --exclude */

bool pattern_check(const char *text, uint64_t *unused, GError **error)
{
    if (strchr(text, '\n'))
        return fail(error, TINE_ERROR_INVALID, "a pattern is one line");
    if (g_str_equal(text, ".") || g_str_equal(text, "./") || g_str_has_prefix(text, "../"))
        return fail(error, TINE_ERROR_INVALID,
                    "a pattern names what is inside the workspace; '*' is all of it");
    return *text != '!' || fail(error, TINE_ERROR_INVALID,
                                "a pattern cannot be negated; for a name with '!', write '\\!'");
}

/* A shell completes a name to "./name", and '#' would begin a comment. */
static void append_line(GString *lines, const char *pattern)
{
    g_string_append_printf(lines, "%s%s\n", *pattern == '#' ? "\\" : "",
                           pattern + g_str_has_prefix(pattern, "./"));
}

static bool is_inside_git(const char *path)
{
    g_autofree char *rooted = g_strconcat("/", path, NULL);
    const char *git = strstr(rooted, "/.git/");
    return git && git[strlen("/.git/")];
}

static bool add_matches(GHashTable *matches, const Patterns *patterns, const GPtrArray *paths,
                        bool inside_git, GError **error)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    for (size_t i = 0; i < patterns->count; i++)
        if (!inside_git || strstr(patterns->texts[i], ".git/"))
            append_line(lines, patterns->texts[i]);
    g_autoptr(GPtrArray) asked = g_ptr_array_new();
    for (size_t i = 0; lines->len > 0 && i < paths->len; i++)
        if (is_inside_git(paths->pdata[i]) == inside_git)
            g_ptr_array_add(asked, paths->pdata[i]);
    if (asked->len == 0)
        return true;

    g_autoptr(Repository) repository = repository_new_temporary(NULL, lines->str, error);
    if (!repository)
        return false;
    repository->skips_global_excludes = true;
    g_autoptr(GHashTable) found = repository_find_ignored(repository, asked, error);
    for (size_t i = 0; found && i < asked->len; i++)
        if (g_hash_table_contains(found, asked->pdata[i]))
            g_hash_table_add(matches, g_strdup(asked->pdata[i]));
    return found != NULL;
}

GHashTable *patterns_match(const Patterns *patterns, const GPtrArray *paths, GError **error)
{
    g_autoptr(GHashTable) matches = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return add_matches(matches, patterns, paths, false, error) &&
                   add_matches(matches, patterns, paths, true, error)
               ? g_steal_pointer(&matches)
               : NULL;
}
