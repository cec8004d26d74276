/* json-glib trusts its input. It recurses as deep as the text nests, spends a hundred bytes on a
 * value of one, and aborts at half a surrogate pair, which any web page can put in its title. So
 * the text is screened first. The screen also refuses the parser's extensions, such as comments,
 * under which the two could disagree on where a string ends. */
#include "engine/browser/json.h"

enum {
    DEPTH_MAX = 32,
    VALUES_MAX = 100 * 1000,
    LABEL_BYTES_MAX = 2048,
    UNIT_ESCAPE_LENGTH = sizeof "\\u0000" - 1,
};

/* The code unit of a \uXXXX at `text`, or -1. */
static int unit_read(const char *text, const char *end)
{
    if (end - text < UNIT_ESCAPE_LENGTH || text[0] != '\\' || text[1] != 'u')
        return -1;
    int unit = 0;
    for (int i = 2; i < UNIT_ESCAPE_LENGTH; i++) {
        if (!g_ascii_isxdigit(text[i]))
            return -1;
        unit = unit * 16 + g_ascii_xdigit_value(text[i]);
    }
    return unit;
}

/* Returns the length of the escape at `text`, or 0 if JSON has no such escape. */
static size_t escape_screen(char *text, const char *end)
{
    int unit = unit_read(text, end);
    if (unit < 0)
        return end - text > 1 && text[1] && strchr("\"\\/bfnrt", text[1]) ? 2 : 0;
    if ((unit & ~0x3ff) == 0xd800 && (unit_read(text + UNIT_ESCAPE_LENGTH, end) & ~0x3ff) == 0xdc00)
        return (size_t)2 * UNIT_ESCAPE_LENGTH;
    if ((unit & ~0x7ff) == 0xd800) {
        static const char replacement[] = {'f', 'f', 'f', 'd'};
        memcpy(text + 2, replacement, sizeof replacement);
    }
    return UNIT_ESCAPE_LENGTH;
}

/* Returns the quote that ends the string which begins at `text`, or NULL. */
static char *string_screen(char *text, const char *end)
{
    while (text < end && *text != '"') {
        size_t length = *text == '\\' ? escape_screen(text, end) : 1;
        if (length == 0)
            return NULL;
        text += length;
    }
    return text < end ? text : NULL;
}

static bool text_screen(char *text, const char *end)
{
    int depth = 0;
    int values = 0;
    for (; text < end; text++) {
        if (*text == '"')
            text = string_screen(text + 1, end);
        if (!text || !*text || !strchr("\"{}[]:, \t\r\n0123456789+-.Eetrufalsn", *text))
            return false;
        depth += (*text == '{' || *text == '[') - (*text == '}' || *text == ']');
        values += strchr("{[:,", *text) != NULL;
        if (depth < 0 || depth > DEPTH_MAX || values > VALUES_MAX)
            return false;
    }
    return true;
}

JsonNode *guest_json_parse(char *text, size_t size, GError **error)
{
    g_autoptr(JsonParser) parser = json_parser_new_immutable();
    if (size > 0 && text_screen(text, text + size) &&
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
