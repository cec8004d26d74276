#include "grpc-api/clients/cli/mcp/tool.h"

#include <string.h>

#include "grpc-api/clients/cli/output/json.h"

static const char *truth(bool value)
{
    return value ? "true" : "false";
}

void tool_describe(const Tool *tool, GString *json)
{
    g_autofree char *description = json_quote(tool->description);
    g_string_append_printf(json, "{\"name\":\"%s\",\"description\":%s,\"inputSchema\":", tool->name,
                           description);
    parameters_describe(tool->parameters, json);
    g_string_append_printf(
        json, ",\"annotations\":{\"readOnlyHint\":%s,\"destructiveHint\":%s,\"openWorldHint\":%s}}",
        truth(tool->effect == EFFECT_READS), truth(tool->effect >= EFFECT_CHANGES),
        truth(tool->effect == EFFECT_RUNS));
}

static HoldingKind parameter_kinds(const Parameter *parameter)
{
    switch (parameter->type) {
    case PARAMETER_VM:
        return HOLDING_VM;
    case PARAMETER_SNAPSHOT:
        return HOLDING_SNAPSHOT;
    case PARAMETER_VM_OR_SNAPSHOT:
        return HOLDING_ANY;
    default:
        return 0;
    }
}

/* No tool sees a name before the guard has. */
static bool use_find_targets(Use *use, const Parameter *parameters, GError **error)
{
    HoldingKind kinds = 0;
    for (const Parameter *each = parameters; each->name; each++)
        kinds |= parameter_kinds(each);
    if (kinds && !guard_survey(use->guard, kinds, &use->reach, error))
        return false;

    size_t count = 0;
    for (const Parameter *each = parameters; each->name; each++) {
        if (!parameter_kinds(each))
            continue;
        g_assert(count < TARGETS_MAX);
        use->targets[count] = reach_find(&use->reach, argument_text(use->arguments, each->name),
                                         parameter_kinds(each), error);
        if (!use->targets[count++])
            return false;
    }
    return true;
}

static bool use_prepare(Use *use, const Tool *tool, const Request *request, GError **error)
{
    if (request->has_nul)
        return fail(error, TINE_ERROR_INVALID,
                    "a string cannot hold U+0000; write such a file in base64");
    return parameters_check(tool->parameters, use->arguments, error) &&
           use_find_targets(use, tool->parameters, error);
}

char *tool_run(const Tool *tool, const Request *request, Guard *guard, Pager *pager)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) content = g_string_new(NULL);
    Use use = {guard, pager, member_object(request->params, "arguments"), .content = content};
    bool succeeded = use_prepare(&use, tool, request, &error) && tool->run(&use, &error);
    if (!succeeded)
        use_say(&use, "%s", error->message);
    reach_clear(&use.reach);
    return g_strdup_printf("\"content\":[%s],\"isError\":%s", content->str, truth(!succeeded));
}

static void use_add(Use *use, const char *type, const char *key, const char *value)
{
    g_autofree char *quoted = json_quote(value);
    g_string_append_printf(use->content, "%s{%s,\"%s\":%s}", use->content->len ? "," : "", type,
                           key, quoted);
}

/* Some models' interfaces refuse an empty text. */
void use_say_uncut(Use *use, GStrv texts)
{
    for (; *texts; texts++)
        if (**texts)
            use_add(use, "\"type\":\"text\"", "text", *texts);
}

void use_say_bytes(Use *use, const void *bytes, size_t size, size_t shown_bytes)
{
    g_auto(GStrv) texts = pager_cut(use->pager, bytes, size, shown_bytes);
    use_say_uncut(use, texts);
}

void use_say(Use *use, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    use_say_bytes(use, text, strlen(text), PAGE_BYTES);
}

void use_show_png(Use *use, ProtobufCBinaryData png)
{
    g_autofree char *encoded = g_base64_encode(png.data, png.len);
    use_add(use, "\"type\":\"image\",\"mimeType\":\"image/png\"", "data", encoded);
}

uint64_t use_timeout_ms(const Use *use)
{
    return (uint64_t)1000 * (argument_number(use->arguments, "timeout_s") ?: DEFAULT_TIMEOUT_S);
}
