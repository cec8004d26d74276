#include "grpc-api/clients/cli/mcp/tools/table.h"

static bool read_output_run(Use *use, GError **error)
{
    g_auto(GStrv) texts = pager_read(use->pager, argument_number(use->arguments, "id"),
                                     argument_number(use->arguments, "offset"), error);
    if (texts)
        use_say_uncut(use, texts);
    return texts != NULL;
}

static const Tool tool_read_output = {
    .name = "read_output",
    .description = "Read on in a long result of another tool, 32 KiB at a time. The notice where "
                   "it was cut gives the id and the offset.",
    .effect = EFFECT_READS,
    .parameters = PARAMETERS(
        REQUIRED("id", NUMBER, "From the notice.", .least = 1, .most = INT32_MAX),
        OPTIONAL("offset", NUMBER, "The byte to start at. Default: 0.", .most = INT32_MAX)),
    .run = read_output_run,
};

static const Tool *const tools[] = {
    &tool_list,       &tool_create, &tool_exec,        &tool_read_file, &tool_write_file,
    &tool_snapshot,   &tool_fork,   &tool_rollback,    &tool_diff,      &tool_explore,
    &tool_screenshot, &tool_remove, &tool_read_output,
};

const Tool *tools_find(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(tools); i++)
        if (g_str_equal(tools[i]->name, name))
            return tools[i];
    return NULL;
}

void tools_describe(GString *json)
{
    for (size_t i = 0; i < G_N_ELEMENTS(tools); i++) {
        g_string_append_c(json, i ? ',' : '[');
        tool_describe(tools[i], json);
    }
    g_string_append_c(json, ']');
}
