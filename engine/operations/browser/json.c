#include "engine/operations/browser/json.h"

#include "cow-store/base/json-screen.h"

enum {
    LABEL_BYTES_MAX = 2048,
};

JsonNode *guest_json_parse(char *text, size_t size, GError **error)
{
    g_autoptr(JsonParser) parser = json_parser_new_immutable();
    if (size > 0 && json_screen(text, size) &&
        json_parser_load_from_data(parser, text, (gssize)size, NULL) &&
        json_parser_get_root(parser))
        return json_node_ref(json_parser_get_root(parser));
    fail(error, TINE_ERROR_FAILED, "the browser sent JSON that is malformed or too complex");
    return NULL;
}

JsonNode *guest_json_find(JsonNode *node, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, ".", -1);
    for (GStrv name = names; node && *name; name++)
        node = JSON_NODE_HOLDS_OBJECT(node)
                   ? json_object_get_member(json_node_get_object(node), *name)
                   : NULL;
    return node;
}

const char *guest_json_string(JsonNode *node, const char *path)
{
    node = guest_json_find(node, path);
    return node && json_node_get_value_type(node) == G_TYPE_STRING ? json_node_get_string(node)
                                                                   : "";
}

int32_t guest_json_count(JsonNode *node, const char *path)
{
    node = guest_json_find(node, path);
    double number = node && JSON_NODE_HOLDS_VALUE(node) ? json_node_get_double(node) : 0;
    if (!(number > 0))
        return 0;
    if (number >= INT32_MAX)
        return INT32_MAX;
    return (int32_t)number + ((int32_t)number < number);
}

char *guest_json_label(JsonNode *node, const char *path)
{
    const char *text = guest_json_string(node, path);
    const char *end;
    g_utf8_validate_len(text, strnlen(text, LABEL_BYTES_MAX), &end);
    return g_strndup(text, end - text);
}

GBytes *guest_json_bytes(JsonNode *node, const char *path)
{
    size_t size;
    void *bytes = g_base64_decode(guest_json_string(node, path), &size);
    return g_bytes_new_take(bytes, size);
}
