#include "grpc-api/clients/cli/mcp/parameter.h"

#include "grpc-api/clients/cli/output/json.h"

static void type_describe(const Parameter *parameter, GString *json)
{
    switch (parameter->type) {
    case PARAMETER_TEXTS:
        g_string_append_printf(json,
                               "\"type\":\"array\",\"items\":{\"type\":\"string\"},"
                               "\"minItems\":1,\"maxItems\":%u",
                               parameter->most);
        break;
    case PARAMETER_NUMBER:
        g_string_append_printf(json, "\"type\":\"integer\",\"minimum\":%u,\"maximum\":%u",
                               parameter->least, parameter->most);
        break;
    case PARAMETER_FLAG:
        g_string_append(json, "\"type\":\"boolean\"");
        break;
    default:
        g_string_append(json, "\"type\":\"string\"");
    }
}

void parameters_describe(const Parameter *parameters, GString *json)
{
    g_autoptr(GString) required = g_string_new(NULL);
    g_string_append(json, "{\"type\":\"object\",\"properties\":{");
    for (const Parameter *each = parameters; each->name; each++) {
        g_autofree char *description = json_quote(each->description);
        g_string_append_printf(json, "%s\"%s\":{", each > parameters ? "," : "", each->name);
        type_describe(each, json);
        g_string_append_printf(json, ",\"description\":%s}", description);
        if (each->is_required)
            g_string_append_printf(required, "%s\"%s\"", required->len ? "," : "", each->name);
    }
    g_string_append_printf(json, "},\"required\":[%s],\"additionalProperties\":false}",
                           required->str);
}

/* To JSON Schema, 2.0 is an integer too. */
static bool is_number(JsonNode *node, uint32_t least, uint32_t most)
{
    GType type = json_node_get_value_type(node);
    if (type != G_TYPE_INT64 && type != G_TYPE_DOUBLE)
        return false;
    double number = json_node_get_double(node);
    return number >= least && number <= most && number == (uint32_t)number;
}

static bool is_texts(JsonNode *node, uint32_t most)
{
    if (!JSON_NODE_HOLDS_ARRAY(node))
        return false;
    JsonArray *array = json_node_get_array(node);
    guint length = json_array_get_length(array);
    for (guint i = 0; i < length; i++) {
        JsonNode *element = json_array_get_element(array, i);
        if (json_node_get_value_type(element) != G_TYPE_STRING || !*json_node_get_string(element))
            return false;
    }
    return length >= 1 && length <= most;
}

static bool argument_check(const Parameter *parameter, JsonNode *node, GError **error)
{
    const char *name = parameter->name;
    if (!node)
        return !parameter->is_required || fail(error, TINE_ERROR_INVALID, "'%s' is missing", name);
    switch (parameter->type) {
    case PARAMETER_TEXTS:
        return is_texts(node, parameter->most) ||
               fail(error, TINE_ERROR_INVALID,
                    "'%s' must be an array of 1 to %u strings, none of them empty", name,
                    parameter->most);
    case PARAMETER_NUMBER:
        return is_number(node, parameter->least, parameter->most) ||
               fail(error, TINE_ERROR_INVALID, "'%s' must be an integer from %u to %u", name,
                    parameter->least, parameter->most);
    case PARAMETER_FLAG:
        return json_node_get_value_type(node) == G_TYPE_BOOLEAN ||
               fail(error, TINE_ERROR_INVALID, "'%s' must be true or false", name);
    default:
        return json_node_get_value_type(node) == G_TYPE_STRING ||
               fail(error, TINE_ERROR_INVALID, "'%s' must be a string", name);
    }
}

static bool name_check(const Parameter *parameters, const char *name, GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (const Parameter *each = parameters; each->name; each++) {
        if (g_str_equal(each->name, name))
            return true;
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", each->name);
    }
    return fail(error, TINE_ERROR_INVALID, "'%s' is not an argument of this tool, which takes %s",
                name, known->len ? known->str : "none");
}

bool parameters_check(const Parameter *parameters, JsonObject *arguments, GError **error)
{
    g_autoptr(GList) names = arguments ? json_object_get_members(arguments) : NULL;
    for (GList *name = names; name; name = name->next)
        if (!name_check(parameters, name->data, error))
            return false;
    for (const Parameter *each = parameters; each->name; each++)
        if (!argument_check(each, member_node(arguments, each->name), error))
            return false;
    return true;
}

char *argument_text(JsonObject *arguments, const char *name)
{
    return (char *)member_text(arguments, name) ?: "";
}

uint32_t argument_number(JsonObject *arguments, const char *name)
{
    JsonNode *node = member_node(arguments, name);
    return node ? (uint32_t)json_node_get_double(node) : 0;
}

bool argument_flag(JsonObject *arguments, const char *name)
{
    JsonNode *node = member_node(arguments, name);
    return node && json_node_get_boolean(node);
}

char **argument_texts(JsonObject *arguments, const char *name, size_t *count)
{
    JsonNode *node = member_node(arguments, name);
    JsonArray *array = node ? json_node_get_array(node) : NULL;
    *count = array ? json_array_get_length(array) : 0;
    char **texts = g_new(char *, *count);
    for (size_t i = 0; i < *count; i++)
        texts[i] = (char *)json_array_get_string_element(array, i);
    return texts;
}
