#include "grpc-api/clients/mcp/tools/tool.h"

#include <string.h>

json_t *tool_describe(const Tool *tool)
{
    json_t *hints = json_pack("{s:b, s:b, s:b}", "readOnlyHint", tool->effect == EFFECT_READS,
                              "destructiveHint", tool->effect >= EFFECT_CHANGES, "openWorldHint",
                              tool->effect == EFFECT_RUNS);
    return json_pack("{s:s, s:s, s:o, s:o}", "name", tool->name, "description", tool->description,
                     "inputSchema", parameters_describe(tool->parameters), "annotations", hints);
}

static ResourceKind parameter_kinds(const Parameter *parameter)
{
    switch (parameter->type) {
    case PARAMETER_VM:
        return RESOURCE_VM;
    case PARAMETER_SNAPSHOT:
        return RESOURCE_SNAPSHOT;
    case PARAMETER_VM_OR_SNAPSHOT:
        return RESOURCE_ANY;
    default:
        return 0;
    }
}

/* Looks up the call's VMs and snapshots, so that no tool can use one without permission. */
static bool find_targets(ToolCall *call, const Parameter *parameters, GError **error)
{
    ResourceKind kinds = 0;
    for (const Parameter *each = parameters; each->name; each++)
        kinds |= parameter_kinds(each);
    if (kinds && !permissions_list(call->permissions, kinds, &call->resources, error))
        return false;

    size_t count = 0;
    for (const Parameter *each = parameters; each->name; each++) {
        if (!parameter_kinds(each))
            continue;
        g_assert(count < TARGETS_MAX);
        call->targets[count] =
            resource_list_find(&call->resources, argument_text(call->arguments, each->name),
                               parameter_kinds(each), error);
        if (!call->targets[count++])
            return false;
    }
    return true;
}

json_t *tool_run(const Tool *tool, json_t *arguments, Permissions *permissions, Pager *pager)
{
    g_autoptr(GError) error = NULL;
    ToolCall call = {permissions, pager, arguments, .content = json_array()};
    bool succeeded = parameters_check(tool->parameters, arguments, &error) &&
                     find_targets(&call, tool->parameters, &error) && tool->run(&call, &error);
    if (!succeeded)
        tool_print(&call, "%s", error->message);
    resource_list_clear(&call.resources);
    return json_pack("{s:o, s:b}", "content", call.content, "isError", !succeeded);
}

/* Some models' interfaces refuse an empty text. */
void tool_print_uncut(ToolCall *call, GStrv texts)
{
    for (; *texts; texts++)
        if (**texts)
            json_array_append_new(call->content,
                                  json_pack("{s:s, s:s}", "type", "text", "text", *texts));
}

void tool_print_bytes(ToolCall *call, const void *bytes, size_t size, size_t shown_bytes)
{
    g_auto(GStrv) texts = pager_cut(call->pager, bytes, size, shown_bytes);
    tool_print_uncut(call, texts);
}

void tool_print(ToolCall *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    tool_print_bytes(call, text, strlen(text), PAGE_BYTES);
}

void tool_add_png(ToolCall *call, ProtobufCBinaryData png)
{
    g_autofree char *encoded = g_base64_encode(png.data, png.len);
    json_array_append_new(call->content, json_pack("{s:s, s:s, s:s}", "type", "image", "mimeType",
                                                   "image/png", "data", encoded));
}

uint64_t tool_timeout_ms(const ToolCall *call)
{
    return (uint64_t)1000 * (argument_number(call->arguments, "timeout_s") ?: DEFAULT_TIMEOUT_S);
}
