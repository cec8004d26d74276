#include "grpc-api/clients/sandbox/changes.h"

#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "grpc-api/clients/sandbox/scripts.h"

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
    /* `git status` alone rewrites git's index. */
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
    /* The command never saw the host's file, so this is a build product and not an edit. */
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

/* Changes to a .gitignore
 *
 * A command must not change one so that a later run sends what this run left out. The last rule
 * that matches a path decides, so a rule without '!' can only ignore more, wherever it is put. Any
 * other edit is refused even if it uncovers no file now, since a secret may be added later. */

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    /* Git passes over a file that is very large. */
    MAX_RULES_BYTES = 1 << 20
};

/* The lines that are neither empty nor comments. NULL unless it is text. */
static GStrv rules_parse(const char *text, size_t size)
{
    if (strlen(text) != size)
        return NULL;
    text += g_str_has_prefix(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    g_autoptr(GStrvBuilder) rules = g_strv_builder_new();
    for (char **line = lines; *line; line++) {
        if (g_str_has_suffix(*line, "\r"))
            *strrchr(*line, '\r') = '\0';
        if (**line && **line != '#')
            g_strv_builder_add(rules, *line);
    }
    return g_strv_builder_end(rules);
}

static bool rules_only_grow(char **before, char **after)
{
    for (; *after; after++) {
        if (g_strcmp0(*before, *after) == 0)
            before++;
        else if (**after == '!')
            return false;
    }
    return !*before;
}

static bool is_small_file(const Item *item)
{
    return item->type == TINE__V1__FILE_TYPE__FILE_TYPE_FILE && item->size_bytes <= MAX_RULES_BYTES;
}

/* If the host's copy is no longer what was sent, the change will meet a conflict. */
static GStrv load_old_rules(const Change *change, const char *top)
{
    if (!change->before || item_is_folder(change->before))
        return rules_parse("", 0);
    g_autofree char *whole = g_build_filename(top, change->path, NULL);
    size_t size = 0;
    g_autofree char *text = is_small_file(change->before) ? file_load(whole, &size, NULL) : NULL;
    return text ? rules_parse(text, size) : NULL;
}

static GStrv load_new_rules(const Item *item, const Spool *spool)
{
    if (!item || item_is_folder(item))
        return rules_parse("", 0);
    if (!is_small_file(item) || !(item->mode & S_IRUSR))
        return NULL;
    g_autofree char *text = g_malloc0(item->size_bytes + 1);
    return file_read_at(spool->fd, text, item->size_bytes, item->spool_offset)
               ? rules_parse(text, item->size_bytes)
               : NULL;
}

static bool only_adds_rules(const Change *change, const char *top, const Spool *spool)
{
    g_auto(GStrv) old = load_old_rules(change, top);
    g_auto(GStrv) new = load_new_rules(change->after, spool);
    return old && new &&rules_only_grow(old, new);
}

/* The host is asked, since it may have the folder under another spelling. */
static bool host_has_files_in(const char *top, const char *folder)
{
    g_autofree char *whole = g_build_filename(top, folder, NULL);
    g_autoptr(GDir) directory = g_dir_open(whole, 0, NULL);
    if (!directory)
        return g_file_test(whole, G_FILE_TEST_IS_DIR);
    for (const char *name; (name = g_dir_read_name(directory));)
        if (!g_str_equal(name, ".git"))
            return true;
    return false;
}

void changes_protect_rules(GPtrArray *changes, const char *top, const Selection *selection,
                           const Manifest *received, const Spool *spool)
{
    for (size_t i = 0; i < changes->len; i++) {
        Change *change = changes->pdata[i];
        if (change->reason || !git_is_ignore_file(change->path))
            continue;
        g_autofree char *folder = g_strdup(change->path);
        *(strrchr(folder, '/') ?: folder) = '\0';
        bool folder_goes = !item_is_folder(manifest_find(received, folder)) &&
                           !selection_withholds_below(selection, folder);
        if (folder_goes || !host_has_files_in(top, folder) || only_adds_rules(change, top, spool))
            continue;
        change_refuse(change, SANDBOX__OUTCOME__OUTCOME_PROTECTED,
                      "a later run could send what git now ignores");
        change->is_expendable = !change->after;
    }
}
