#include "grpc-api/clients/cli/help/help.h"

#include "grpc-api/clients/cli/commands.h"
#include "grpc-api/clients/cli/output/colour.h"
#include "grpc-api/clients/cli/output/table.h"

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
