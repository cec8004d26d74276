#include "engine/operations/browser/json.h"

#include "images/formats/json.h"

enum {
    LABEL_BYTES_MAX = 2048
};

json_t *guest_json_parse(char *text, size_t size, GError **error)
{
    json_t *root = untrusted_json_parse(text, size, JSON_DECODE_INT_AS_REAL);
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
