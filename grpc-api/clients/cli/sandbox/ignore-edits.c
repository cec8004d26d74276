/* The last rule that matches a path decides. So a rule without '!' can only ignore more, wherever
 * it is put. Any other edit is refused even if it uncovers nothing now, since a secret may come
 * later.
 */
#include "grpc-api/clients/cli/sandbox/ignore-edits.h"

#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"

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
