#include "grpc-api/clients/cli/sandbox/changes.h"

#include "grpc-api/clients/cli/sandbox/scripts.h"

static void change_free(void *change)
{
    g_free(((Change *)change)->reason);
    g_free(change);
}

const Item *change_item(const Change *change)
{
    return change->after ?: change->before;
}

void change_refuse(Change *change, Sandbox__Outcome outcome, const char *reason)
{
    change->outcome = outcome;
    g_free(change->reason);
    change->reason = g_strdup(reason);
}

static void change_add(GPtrArray *changes, const char *path, const Item *before, Item *after,
                       const GitGuard *guard)
{
    if (!*path || items_match(before, after))
        return;
    Change *change = g_new(Change, 1);
    *change = (Change){.path = path, .before = before, .after = after};
    if (!item_is_folder(change_item(change)))
        change->script = script_of(path);
    /* `git status` rewrites it. */
    change->is_expendable =
        g_str_equal(path, ".git/index") || g_str_has_suffix(path, "/.git/index");
    bool stays_a_folder = item_is_folder(after) && (!before || item_is_folder(before));
    if (git_guard_covers(guard, path))
        change_refuse(change, SANDBOX__OUTCOME__OUTCOME_PROTECTED, "it is part of .git");
    else if (git_guard_has_settings_in(guard, path))
        change_refuse(change, SANDBOX__OUTCOME__OUTCOME_PROTECTED, "git reads its settings there");
    else if (!stays_a_folder && git_guard_passes(guard, path))
        change_refuse(change, SANDBOX__OUTCOME__OUTCOME_PROTECTED, "it leads to part of .git");
    g_ptr_array_add(changes, change);
}

/* A slash comes before any other character, so that "a/b" is not parted from "a" by "a.c". */
static int character_rank(char character)
{
    return character == '/' ? 1 : 2 * (unsigned char)character;
}

static int change_compare(const void *first, const void *second)
{
    const char *one = (*(Change *const *)first)->path;
    const char *other = (*(Change *const *)second)->path;
    while (*one && *one == *other) {
        one++;
        other++;
    }
    return character_rank(*one) - character_rank(*other);
}

GPtrArray *changes_find(const Manifest *before, const Manifest *after, const GitGuard *guard)
{
    GPtrArray *changes = g_ptr_array_new_with_free_func(change_free);
    g_autofree const char **old_paths = manifest_paths(before);
    for (const char **path = old_paths; *path; path++)
        change_add(changes, *path, manifest_find(before, *path), manifest_find(after, *path),
                   guard);
    g_autofree const char **new_paths = manifest_paths(after);
    for (const char **path = new_paths; *path; path++)
        if (!manifest_find(before, *path))
            change_add(changes, *path, NULL, manifest_find(after, *path), guard);
    g_ptr_array_sort(changes, change_compare);
    return changes;
}

static void change_protect_unsent(Change *change, const Selection *selection, bool is_excluded)
{
    const char *reason = NULL;
    if (is_excluded)
        reason = "it is excluded";
    else if (selection_withholds(selection, change->path))
        reason = "yours was not sent";
    else if (!change->after && selection_withholds_below(selection, change->path))
        reason = "it holds what was not sent";
    if (reason && !change->reason)
        change_refuse(change, SANDBOX__OUTCOME__OUTCOME_PROTECTED, reason);
    /* What the command made without seeing the host's is a product, and no edit. */
    change->is_expendable |= reason != NULL;
}

bool changes_protect_unsent(GPtrArray *changes, const Selection *selection,
                            const Patterns *excludes, GError **error)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < changes->len; i++) {
        const Change *change = changes->pdata[i];
        g_ptr_array_add(paths,
                        g_strconcat(change->path, item_is_folder(change->after) ? "/" : "", NULL));
    }
    g_autoptr(GHashTable) excluded = patterns_match(excludes, paths, error);
    for (size_t i = 0; excluded && i < changes->len; i++) {
        Change *change = changes->pdata[i];
        change_protect_unsent(change, selection,
                              !change->before && g_hash_table_contains(excluded, paths->pdata[i]));
    }
    return excluded != NULL;
}

size_t changes_count(const GPtrArray *changes, Sandbox__Outcome outcome)
{
    size_t count = 0;
    for (size_t i = 0; i < changes->len; i++)
        count += ((const Change *)changes->pdata[i])->outcome == outcome;
    return count;
}

bool changes_leave_work(const GPtrArray *changes)
{
    for (size_t i = 0; i < changes->len; i++) {
        const Change *change = changes->pdata[i];
        if (change->reason && !change->is_expendable)
            return true;
    }
    return false;
}
