/* Jansson checks the grammar and UTF-8. One pass before it covers what Jansson does not:
 *
 *  - It has no limit on the number of values, and each can take a hundred times its size in the
 *    text. A message of 32 MiB could take gigabytes.
 *  - Its limit on depth, 2,048, is fixed when it is built.
 *  - It refuses a whole message over half a surrogate pair. Chromium sends those when a page has
 * one in its title, as happens when a script cuts an emoji in two. */
#include "engine/operations/browser/json.h"

enum {
    DEPTH_MAX = 32,
    VALUES_MAX = 100 * 1000,
    LABEL_BYTES_MAX = 2048,
    UNICODE_ESCAPE_LENGTH = sizeof "\\u0000" - 1,
};

/* Whether `text` begins with \uDxxx, where the first x is one of `digits`. */
static bool is_surrogate(const char *text, const char *end, const char *digits)
{
    return end - text >= UNICODE_ESCAPE_LENGTH && text[0] == '\\' && text[1] == 'u' &&
           g_ascii_tolower(text[2]) == 'd' && text[3] && strchr(digits, g_ascii_tolower(text[3])) &&
           g_ascii_isxdigit(text[4]) && g_ascii_isxdigit(text[5]);
}

/* `text` is at a backslash. Returns how many bytes to skip so as to be past any quote or backslash
 * that it escapes, and past the second half of a pair. */
static size_t escape_prepare(char *text, const char *end)
{
    static const char replacement[] = {'f', 'f', 'f', 'd'};
    if (is_surrogate(text, end, "89ab") && is_surrogate(text + UNICODE_ESCAPE_LENGTH, end, "cdef"))
        return (size_t)2 * UNICODE_ESCAPE_LENGTH;
    if (is_surrogate(text, end, "89abcdef"))
        memcpy(text + 2, replacement, sizeof replacement);
    return 2;
}

/* Returns whether the text is within the limits. Every value but the outermost follows a comma or
 * is the first in its brackets, so counting those bounds the values. */
static bool text_prepare(char *text, size_t size)
{
    bool in_string = false;
    int depth = 0, values = 1;
    for (size_t i = 0; i < size && depth <= DEPTH_MAX && values <= VALUES_MAX;) {
        char c = text[i];
        i += c == '\\' ? escape_prepare(text + i, text + size) : 1;
        in_string ^= c == '"';
        if (in_string)
            continue;
        bool opens = c == '[' || c == '{';
        depth += opens - (c == ']' || c == '}');
        values += opens || c == ',';
    }
    return depth <= DEPTH_MAX && values <= VALUES_MAX;
}

json_t *guest_json_parse(char *text, size_t size, GError **error)
{
    const size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    json_t *root = text_prepare(text, size) ? json_loadb(text, size, flags, NULL) : NULL;
    if (!root)
        fail(error, TINE_ERROR_FAILED, "the browser sent JSON that is malformed or too complex");
    return root;
}

json_t *guest_json_find(json_t *node, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, ".", -1);
    for (GStrv name = names; node && *name; name++)
        node = json_object_get(node, *name);
    return node;
}

const char *guest_json_string(json_t *node, const char *path)
{
    return json_string_value(guest_json_find(node, path)) ?: "";
}

int32_t guest_json_count(json_t *node, const char *path)
{
    double number = json_number_value(guest_json_find(node, path));
    if (!(number > 0))
        return 0;
    if (number >= INT32_MAX)
        return INT32_MAX;
    return (int32_t)number + ((int32_t)number < number);
}

char *guest_json_label(json_t *node, const char *path)
{
    const char *text = guest_json_string(node, path);
    const char *end;
    g_utf8_validate_len(text, strnlen(text, LABEL_BYTES_MAX), &end);
    return g_strndup(text, end - text);
}

GBytes *guest_json_bytes(json_t *node, const char *path)
{
    size_t size;
    void *bytes = g_base64_decode(guest_json_string(node, path), &size);
    return g_bytes_new_take(bytes, size);
}
