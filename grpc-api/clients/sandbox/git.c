/* Protecting the paths named `.git` is not enough. `.git` may be a symlink, or a file that names
 * the real folder, and a hook is often a symlink into the working tree. So each of those is
 * resolved, a name at a time, as the kernel would, but going on where something is missing: the
 * guest might supply it. */
#include "grpc-api/clients/sandbox/git.h"

#include <string.h>

#include "cow-store/base/file.h"

#define GIT_FILE_PREFIX "gitdir: "

enum {
    SYMLINKS_LIMIT = 40 /* the kernel's */
};

/* The sets hold absolute paths, as path_fold() gives them. */
struct GitGuard {
    char *top;
    GHashTable *protected;
    GHashTable *settings;
    GHashTable *traversed;
};

/* Spellings that some file system takes for the same name become one: case, invisible characters,
 * and the dots and spaces that Windows drops from a name's end. */
static char *path_fold(const char *path)
{
    g_autofree char *valid = g_utf8_make_valid(path, -1);
    GString *folded = g_string_new(NULL);
    for (const char *at = valid;; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (character == '/' || !character)
            while (folded->len > 0 && strchr(". ", folded->str[folded->len - 1]))
                g_string_truncate(folded, folded->len - 1);
        if (!character)
            return g_string_free(folded, false);
        if (g_unichar_type(character) != G_UNICODE_FORMAT)
            g_string_append_unichar(folded, g_unichar_tolower(character));
    }
}

static char *guard_fold(const GitGuard *guard, const char *path)
{
    g_autofree char *whole = g_build_filename(guard->top, path, NULL);
    return path_fold(whole);
}

/* `git~1` is its short name on FAT and NTFS. */
static bool ends_in_git(const char *folded)
{
    return g_str_has_suffix(folded, "/.git") || g_str_has_suffix(folded, "/git~1");
}

bool git_guard_covers(const GitGuard *guard, const char *path)
{
    g_autofree char *folded = guard_fold(guard, path);
    for (char *slash; (slash = strrchr(folded, '/')); *slash = '\0')
        if (ends_in_git(folded) || g_hash_table_contains(guard->protected, folded))
            return true;
    return false;
}

bool git_guard_passes(const GitGuard *guard, const char *path)
{
    g_autofree char *folded = guard_fold(guard, path);
    return g_hash_table_contains(guard->traversed, folded);
}

bool git_guard_has_settings_in(const GitGuard *guard, const char *path)
{
    g_autofree char *folded = guard_fold(guard, path);
    return g_hash_table_contains(guard->settings, folded);
}

bool git_is_ignore_file(const char *path)
{
    g_autofree char *folded = path_fold(path);
    g_autofree char *name = g_path_get_basename(folded);
    return g_str_equal(name, ".gitignore") || g_str_has_prefix(name, "gitign~");
}

/* Where `path` leads from `folder`. Adds each path on the way to `traversed`. */
static char *resolve(GitGuard *guard, const char *folder, const char *path, int *links_left)
{
    char *at = g_strdup(*path == '/' ? "/" : folder);
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++) {
        g_autofree char *from = at;
        g_autofree char *next = g_canonicalize_filename(*name, from);
        g_hash_table_add(guard->traversed, path_fold(next));
        g_autofree char *target = g_file_read_link(next, NULL);
        at = target && (*links_left)-- > 0 ? resolve(guard, from, target, links_left)
                                           : g_steal_pointer(&next);
    }
    return at;
}

static char *protect_path(GitGuard *guard, const char *folder, const char *path)
{
    char *resolved = resolve(guard, folder, path, &(int){SYMLINKS_LIMIT});
    g_hash_table_add(guard->protected, path_fold(resolved));
    return resolved;
}

static void git_add(GitGuard *guard, const char *path)
{
    g_autofree char *resolved = protect_path(guard, guard->top, path);
    g_autofree char *text =
        g_file_test(resolved, G_FILE_TEST_IS_REGULAR) ? file_load(resolved, NULL, NULL) : NULL;
    if (!text || !g_str_has_prefix(text, GIT_FILE_PREFIX))
        return;
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *folder = g_canonicalize_filename(parent, guard->top);
    g_free(protect_path(guard, folder, g_strchomp(text) + strlen(GIT_FILE_PREFIX)));
}

static bool is_symlink(const char *top, const char *path)
{
    g_autofree char *whole = g_build_filename(top, path, NULL);
    return g_file_test(whole, G_FILE_TEST_IS_SYMLINK);
}

GitGuard *git_guard_new(const char *top, const Selection *selection)
{
    GitGuard *guard = g_new(GitGuard, 1);
    *guard = (GitGuard){
        .top = g_strdup(top),
        .protected = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .settings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .traversed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    g_autofree const char **paths = selection_paths(selection);
    for (const char **path = paths; *path; path++) {
        g_autofree char *folded = guard_fold(guard, *path);
        if (ends_in_git(folded))
            git_add(guard, *path);
    }
    /* A path that becomes protected may have symlinks of its own. */
    for (guint known = 0; known < g_hash_table_size(guard->protected);) {
        known = g_hash_table_size(guard->protected);
        for (const char **path = paths; *path; path++)
            if (is_symlink(top, *path) && git_guard_covers(guard, *path))
                g_free(protect_path(guard, top, *path));
    }
    const GPtrArray *settings = selection_settings(selection);
    for (size_t i = 0; i < settings->len; i++) {
        g_autofree char *resolved = resolve(guard, top, settings->pdata[i], &(int){SYMLINKS_LIMIT});
        g_hash_table_add(guard->settings, path_fold(resolved));
    }
    return guard;
}

void git_guard_free(GitGuard *guard)
{
    g_hash_table_unref(guard->protected);
    g_hash_table_unref(guard->settings);
    g_hash_table_unref(guard->traversed);
    g_free(guard->top);
    g_free(guard);
}
