#include "grpc-api/clients/sandbox/listing.h"

#include <stdio.h>
#include <string.h>

#include "cow-store/base/text.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/text.h"

enum {
    /* A folder that came or went with more than this is one line, but for what stands out in it. */
    LONGEST_SHOWN_FOLDER = 50
};

static const char *const script_names[] = {
    [SANDBOX__SCRIPT__SCRIPT_BUILD] = "build script",
    [SANDBOX__SCRIPT__SCRIPT_CI] = "CI script",
    [SANDBOX__SCRIPT__SCRIPT_HOOK] = "hook or tool setting",
    [SANDBOX__SCRIPT__SCRIPT_SHELL] = "shell script",
};

static Tine__V1__Change change_kind(const Change *change)
{
    if (!change->before)
        return TINE__V1__CHANGE__CHANGE_ADDED;
    return change->after ? TINE__V1__CHANGE__CHANGE_CHANGED : TINE__V1__CHANGE__CHANGE_REMOVED;
}

static void print_change(const Change *change, size_t folded, bool applied)
{
    const Item *before = change->before, *after = change->after;
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, "%-8s %s%s",
                    enum_word(&tine__v1__change__descriptor, change_kind(change)), change->path,
                    item_is_folder(change_item(change)) ? "/" : "");
    if (after && after->type == TINE__V1__FILE_TYPE__FILE_TYPE_SYMLINK)
        g_string_append_printf(line, " -> %s", after->content);
    if (before && after && before->type != after->type)
        g_string_append_printf(line, "  (was a %s)",
                               enum_word(&tine__v1__file_type__descriptor, before->type));
    else if (before && after && before->mode != after->mode)
        g_string_append_printf(line, "  (%smode %o to %o)",
                               g_strcmp0(before->content, after->content) ? "content, " : "",
                               before->mode, after->mode);
    if (folded)
        g_string_append_printf(line, "  (%zu entries)", folded);
    if (change->script)
        g_string_append_printf(line, "  [%s]", script_names[change->script]);
    if (change->reason)
        g_string_append_printf(line, "  (%s applied: %s)", applied ? "not" : "never",
                               change->reason);
    g_autofree char *escaped = text_escape(line->str, line->len);
    fprintf(stderr, "%s\n", escaped);
}

/* How many of the changes after the one at `index` its line stands for. */
static size_t count_folded(const GPtrArray *changes, size_t index)
{
    const Change *folder = changes->pdata[index];
    g_autofree char *prefix = g_strconcat(folder->path, "/", NULL);
    size_t end = index + 1;
    while (!(folder->before && folder->after) && end < changes->len &&
           g_str_has_prefix(((const Change *)changes->pdata[end])->path, prefix))
        end++;
    return end - index - 1 > LONGEST_SHOWN_FOLDER ? end - index - 1 : 0;
}

static void print_summary(const GPtrArray *changes, bool applied)
{
    size_t scripts = 0;
    for (size_t i = 0; i < changes->len; i++)
        scripts += ((const Change *)changes->pdata[i])->script != 0;
    g_autofree char *warning =
        scripts ? g_strdup_printf(", %zu to what may be run outside the sandbox", scripts) : NULL;
    g_autofree char *fate =
        applied ? g_strdup_printf("%zu applied",
                                  changes_count(changes, SANDBOX__OUTCOME__OUTCOME_APPLIED))
                : g_strdup("none applied without --apply");
    text_report("%u change%s%s; %s", changes->len, changes->len == 1 ? "" : "s", warning ?: "",
                fate);
}

void listing_print(const GPtrArray *changes, bool applied)
{
    for (size_t i = 0; i < changes->len;) {
        size_t folded = count_folded(changes, i);
        const Change *head = changes->pdata[i++];
        print_change(head, folded, applied);
        for (size_t end = i + folded; i < end; i++) {
            const Change *inner = changes->pdata[i];
            if ((inner->script && inner->after) || inner->outcome != head->outcome)
                print_change(inner, 0, applied);
        }
    }
    if (changes->len > 0)
        print_summary(changes, applied);
    else
        text_report("no changes");
}

void listing_print_json(Sandbox__Report report, const GPtrArray *changes)
{
    g_autofree Sandbox__Change *messages = g_new(Sandbox__Change, changes->len);
    g_autofree Sandbox__Change **pointers = g_new(Sandbox__Change *, changes->len);
    for (size_t i = 0; i < changes->len; i++) {
        const Change *change = changes->pdata[i];
        Sandbox__Change *message = pointers[i] = &messages[i];
        sandbox__change__init(message);
        message->path = bytes_of_text(change->path);
        message->change = change_kind(change);
        message->type = change_item(change)->type;
        message->script = change->script;
        message->outcome = change->outcome;
        message->reason = change->reason ?: "";
    }
    report.changes = pointers;
    report.n_changes = changes->len;
    json_print(&report.base);
}
