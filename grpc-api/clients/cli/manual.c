/* tine-manual FOLDER: writes tine(1) there, and a page for each verb. The build runs it. */
#include <stdlib.h>

#include "cow-store/base/file.h"
#include "grpc-api/clients/cli/commands.h"

/* Adds `markup`, with `text` for each %s in turn. The texts are escaped, so that roff does not
 * change hyphens and quotes, or take a leading dot for a request. */
G_GNUC_NULL_TERMINATED static void page_add(GString *page, const char *markup, ...)
{
    va_list texts;
    va_start(texts, markup);
    g_auto(GStrv) parts = g_strsplit(markup, "%s", -1);
    for (GStrv part = parts; *part; part++) {
        g_string_append(page, *part);
        if (!part[1])
            break;
        g_autoptr(GString) text = g_string_new(va_arg(texts, const char *));
        g_string_replace(text, "\\", "\\e", 0);
        g_string_replace(text, "-", "\\-", 0);
        g_string_replace(text, "'", "\\(aq", 0);
        g_string_replace(text, "`", "\\(ga", 0);
        g_string_replace(text, "~", "\\(ti", 0);
        g_string_replace(text, "\n.", "\n\\&.", 0);
        g_string_append_printf(page, "%s%s", *text->str == '.' ? "\\&" : "", text->str);
    }
    va_end(texts);
}

/* `verb` is as it is typed, such as "tine proc ls". */
static char *page_name(const char *verb)
{
    return g_strdelimit(g_strdup(verb), " ", '-');
}

static GString *page_new(const char *verb, const char *summary, const char *synopsis)
{
    g_autofree char *name = page_name(verb);
    g_autofree char *title = g_ascii_strup(name, -1);
    GString *page = g_string_new(NULL);
    page_add(page, ".TH %s 1 \"\" \"Tine %s\" \"Tine Manual\"\n.nh\n.ad l\n", title, TINE_VERSION,
             NULL);
    page_add(page, ".SH NAME\n%s \\- %s\n", name, summary, NULL);
    page_add(page, ".SH SYNOPSIS\n\\fB%s\\fR %s\n", verb, synopsis, NULL);
    return page;
}

static bool page_save(const GString *page, const char *folder, const char *verb, GError **error)
{
    g_autofree char *name = page_name(verb);
    g_autofree char *path = g_strdup_printf("%s/%s.1", folder, name);
    return g_file_set_contents_full(path, page->str, -1, G_FILE_SET_CONTENTS_NONE, 0644, error);
}

static bool write_verb(const char *folder, const Command *command, GError **error)
{
    g_autofree char *verb = g_strconcat("tine ", command->name, NULL);
    g_autofree char *synopsis = help_synopsis(command);
    g_autoptr(GString) page = page_new(verb, command->summary, synopsis);
    page_add(page, ".SH OPTIONS\n", NULL);
    for (const Option *const *each = command->options; *each; each++) {
        const Option *option = *each;
        const char letter[] = {option->letter, '\0'};
        page_add(page, option->letter ? ".TP\n\\fB\\-%s\\fR, " : ".TP\n", letter, NULL);
        page_add(page, option->value ? "\\fB\\-\\-%s\\fR \\fI%s\\fR" : "\\fB\\-\\-%s\\fR",
                 option->name, option->value, NULL);
        page_add(page, "\n%s.\n", option->help, NULL);
    }
    page_add(page, ".SH EXAMPLE\n.EX\n%s\n.EE\n.SH SEE ALSO\n.BR tine (1)\n", command->example,
             NULL);
    return page_save(page, folder, verb, error);
}

static bool write_pages(const char *folder, GError **error)
{
    g_autoptr(GString) page = page_new("tine", HELP_SUMMARY, HELP_SYNOPSIS);
    page_add(page, ".SH DESCRIPTION\n%s\n.SH VERBS\n", HELP_NOTES, NULL);
    for (size_t i = 0; commands_get(i); i++) {
        const Command *command = commands_get(i);
        g_autofree char *name = page_name(command->name);
        if (commands_get_heading(i))
            page_add(page, ".SS %s\n", commands_get_heading(i), NULL);
        page_add(page, ".TP\n.BR tine\\-%s (1)\n%s.\n", name, command->summary, NULL);
        if (!write_verb(folder, command, error))
            return false;
    }
    page_add(page, ".SH SEE ALSO\n.BR tined (1),\nand the manual in\n.IR %s .\n",
             "/usr/share/doc/tine", NULL);
    return page_save(page, folder, "tine", error);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: tine-manual FOLDER\n", stderr);
        return EXIT_USAGE;
    }
    g_autoptr(GError) error = NULL;
    if (directory_make(argv[1], 0755, &error) && write_pages(argv[1], &error))
        return EXIT_SUCCESS;
    fprintf(stderr, "tine-manual: %s\n", error->message);
    return EXIT_FAILURE;
}
