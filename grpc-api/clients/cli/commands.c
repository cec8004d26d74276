#include "grpc-api/clients/cli/commands.h"

#include <string.h>

#include "grpc-api/clients/cli/arguments/spelling.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/table.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"

static const struct {
    const Command *command;
    const char *heading;     /* of the section of help that it opens */
    const char *other_names; /* what other tools call it, for suggestions only */
} commands[] = {
    {&command_create, "Lifecycle", "new"},
    {&command_snapshot, NULL, "checkpoint save"},
    {&command_fork, NULL, "branch clone"},
    {&command_suspend, NULL, "pause"},
    {&command_resume, NULL, "start unpause"},
    {&command_stop, NULL, "poweroff shutdown"},
    {&command_rollback, NULL, "restore revert"},
    {&command_undo, NULL, ""},
    {&command_rm, NULL, "delete destroy remove"},
    {&command_pool_set, NULL, "warm"},
    {&command_pool_ls, NULL, "pools"},
    {&command_pool_rm, NULL, ""},
    {&command_ls, "Looking around", "images list ps snapshots"},
    {&command_inspect, NULL, "describe info show"},
    {&command_tree, NULL, ""},
    {&command_audit, NULL, "history"},
    {&command_events, NULL, ""},
    {&command_exec, "Inside a VM", ""},
    {&command_shell, NULL, "sh ssh"},
    {&command_console, NULL, ""},
    {&command_proc_ls, NULL, ""},
    {&command_proc_logs, NULL, "logs"},
    {&command_proc_wait, NULL, "wait"},
    {&command_proc_kill, NULL, "kill"},
    {&command_cp, NULL, "copy"},
    {&command_watch, NULL, ""},
    {&command_forward, NULL, "port"},
    {&command_screenshot, NULL, ""},
    {&command_view, NULL, "vnc"},
    {&command_diff, "Branches", "compare"},
    {&command_explore, NULL, "race try"},
    {&command_bisect, NULL, ""},
    {&command_record, "Replay", ""},
    {&command_replay, NULL, "rerun"},
    {&command_run, "Agents", "sandbox"},
    {&command_mcp, NULL, ""},
    {&command_image_build, "Images", "build"},
    {&command_image_import, NULL, "load pull"},
    {&command_image_update, NULL, "rebuild refresh upgrade"},
    {&command_export, "Bundles", ""},
    {&command_import, NULL, ""},
    {&command_verify, NULL, ""},
    {&command_policy, "Network and audit", "allow firewall"},
    {&command_secret_set, NULL, ""},
    {&command_secret_ls, NULL, "secrets"},
    {&command_secret_rm, NULL, ""},
    {&command_set, "Upkeep", "schedule"},
    {&command_df, NULL, "du usage"},
    {&command_gc, NULL, "clean collect prune"},
    {&command_compact, NULL, "shrink vacuum"},
    {&command_fsck, NULL, "check scrub"},
    {&command_doctor, "The engine", ""},
    {&command_engine_start, NULL, ""},
    {&command_engine_status, NULL, "status"},
    {&command_engine_stop, NULL, ""},
    {&command_token_create, NULL, ""},
    {&command_token_ls, NULL, "tokens"},
    {&command_token_rm, NULL, ""},
};

const Command *commands_get(size_t index)
{
    return index < G_N_ELEMENTS(commands) ? commands[index].command : NULL;
}

const char *commands_get_heading(size_t index)
{
    return commands[index].heading;
}

bool command_is_in_group(const Command *command, const char *group)
{
    return g_str_has_prefix(command->name, group) && command->name[strlen(group)] == ' ';
}

bool commands_has_group(const char *word)
{
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        if (command_is_in_group(commands[i].command, word))
            return true;
    return false;
}

/* NULL if no verb is near enough. */
static const char *commands_suggest(const char *typed)
{
    Suggestion suggestion = {.typed = typed};
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        const char *name = commands[i].command->name;
        g_auto(GStrv) other_names = g_strsplit(commands[i].other_names, " ", -1);
        if (g_strv_contains((const char *const *)other_names, typed))
            return name;
        g_autofree char *compared =
            g_strndup(name, strchr(typed, ' ') ? strlen(name) : strcspn(name, " "));
        suggestion_consider(&suggestion, g_intern_string(compared));
    }
    return suggestion.nearest;
}

const Command *commands_find(char **words, size_t *used, GError **error)
{
    bool grouped = commands_has_group(words[0]);
    if (grouped && (!words[1] || words[1][0] == '-')) {
        fail(error, TINE_ERROR_INVALID, "%s needs a verb after it; see 'tine help %s'", words[0],
             words[0]);
        return NULL;
    }
    *used = grouped ? 2 : 1;
    g_autofree char *typed = g_strjoin(" ", words[0], grouped ? words[1] : NULL, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        if (g_str_equal(commands[i].command->name, typed))
            return commands[i].command;

    const char *meant = commands_suggest(typed);
    if (meant)
        fail(error, TINE_ERROR_INVALID, "'%s' is not a verb; did you mean '%s'?", typed, meant);
    else
        fail(error, TINE_ERROR_INVALID, "'%s' is not a verb; see 'tine help'", typed);
    return NULL;
}

static void print_heading(FILE *stream, const char *heading)
{
    g_autofree char *painted = colour_paint(stream, COLOUR_BOLD, heading);
    fprintf(stream, "\n%s:\n", painted);
}

void help_print_verbs(FILE *stream, const char *group)
{
    fputs("Usage: tine " HELP_SYNOPSIS "\n\n", stream);
    if (!group)
        fputs(HELP_SUMMARY ".\n", stream);
    for (size_t i = 0; commands_get(i); i++) {
        const Command *command = commands_get(i);
        if (!group && commands_get_heading(i))
            print_heading(stream, commands_get_heading(i));
        if (!group || command_is_in_group(command, group))
            fprintf(stream, "  %-14s %s\n", command->name, command->summary);
    }
    fputs("\n" HELP_NOTES "\n", stream);
}

char *help_synopsis(const Command *command)
{
    return g_strchomp(g_strconcat("[OPTIONS] ", command->arguments, NULL));
}

void help_print_command(const Command *command)
{
    g_autofree char *synopsis = help_synopsis(command);
    printf("Usage: tine %s %s\n\n%s.\n", command->name, synopsis, command->summary);
    print_heading(stdout, "Options");
    g_autoptr(Table) table = table_new();
    for (const Option *const *each = command->options; *each; each++) {
        const Option *option = *each;
        const char letter[] = {'-', option->letter, ',', '\0'};
        g_autofree char *spelling =
            g_strdup_printf("  %3s --%s %s", option->letter ? letter : "", option->name,
                            option->value ? option->value : "");
        table_add(table, g_strchomp(spelling), option->help, NULL);
    }
    table_print(table);
    print_heading(stdout, "Example");
    printf("  %s\n", command->example);
}
