#include "grpc-api/clients/cli/sandbox/patterns.h"

#include <string.h>

#include "images/git/repository.h"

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
