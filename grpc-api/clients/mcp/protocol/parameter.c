#include "grpc-api/clients/mcp/protocol/parameter.h"

#include <string.h>

static json_t *type_describe(const Parameter *parameter)
{
    switch (parameter->type) {
    case PARAMETER_TEXTS:
        return json_pack("{s:s, s:{s:s}, s:i, s:I}", "type", "array", "items", "type", "string",
                         "minItems", 1, "maxItems", (json_int_t)parameter->most);
    case PARAMETER_NUMBER:
        return json_pack("{s:s, s:I, s:I}", "type", "integer", "minimum",
                         (json_int_t)parameter->least, "maximum", (json_int_t)parameter->most);
    case PARAMETER_FLAG:
        return json_pack("{s:s}", "type", "boolean");
    default:
        return json_pack("{s:s}", "type", "string");
    }
}

json_t *parameters_describe(const Parameter *parameters)
{
    json_t *properties = json_object();
    json_t *required = json_array();
    for (const Parameter *each = parameters; each->name; each++) {
        json_t *property = type_describe(each);
        json_object_set_new(property, "description", json_string(each->description));
        json_object_set_new(properties, each->name, property);
        if (each->is_required)
            json_array_append_new(required, json_string(each->name));
    }
    return json_pack("{s:s, s:o, s:o, s:b}", "type", "object", "properties", properties, "required",
                     required, "additionalProperties", false);
}

/* To JSON Schema, 2.0 is an integer too. */
static bool is_number(const json_t *value, uint32_t least, uint32_t most)
{
    double number = json_number_value(value);
    return json_is_number(value) && number >= least && number <= most && number == (uint32_t)number;
}

static bool is_texts(const json_t *value, uint32_t most)
{
    size_t count = json_array_size(value);
    for (size_t i = 0; i < count; i++)
        if (json_string_length(json_array_get(value, i)) == 0)
            return false;
    return count >= 1 && count <= most;
}

/* A C string would end at the NUL, and half a command or half a file is worse than none. */
static bool has_nul(const json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (has_nul(json_array_get(value, i)))
            return true;
    return json_is_string(value) && strlen(json_string_value(value)) < json_string_length(value);
}

static bool argument_check(const Parameter *parameter, const json_t *value, GError **error)
{
    const char *name = parameter->name;
    if (!value)
        return !parameter->is_required || fail(error, TINE_ERROR_INVALID, "'%s' is missing", name);
    if (has_nul(value))
        return fail(error, TINE_ERROR_INVALID,
                    "a string cannot hold U+0000; write such a file in base64");
    switch (parameter->type) {
    case PARAMETER_TEXTS:
        return is_texts(value, parameter->most) ||
               fail(error, TINE_ERROR_INVALID,
                    "'%s' must be an array of 1 to %u strings, none of them empty", name,
                    parameter->most);
    case PARAMETER_NUMBER:
        return is_number(value, parameter->least, parameter->most) ||
               fail(error, TINE_ERROR_INVALID, "'%s' must be an integer from %u to %u", name,
                    parameter->least, parameter->most);
    case PARAMETER_FLAG:
        return json_is_boolean(value) ||
               fail(error, TINE_ERROR_INVALID, "'%s' must be true or false", name);
    default:
        return json_is_string(value) ||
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

bool parameters_check(const Parameter *parameters, json_t *arguments, GError **error)
{
    for (void *at = json_object_iter(arguments); at; at = json_object_iter_next(arguments, at))
        if (!name_check(parameters, json_object_iter_key(at), error))
            return false;
    for (const Parameter *each = parameters; each->name; each++)
        if (!argument_check(each, member_value(arguments, each->name), error))
            return false;
    return true;
}

char *argument_text(json_t *arguments, const char *name)
{
    return (char *)member_text(arguments, name) ?: "";
}

uint32_t argument_number(json_t *arguments, const char *name)
{
    return (uint32_t)json_number_value(json_object_get(arguments, name));
}

bool argument_flag(json_t *arguments, const char *name)
{
    return json_is_true(json_object_get(arguments, name));
}

char **argument_texts(json_t *arguments, const char *name, size_t *count)
{
    json_t *array = json_object_get(arguments, name);
    *count = json_array_size(array);
    char **texts = g_new(char *, *count);
    for (size_t i = 0; i < *count; i++)
        texts[i] = (char *)json_string_value(json_array_get(array, i));
    return texts;
}
