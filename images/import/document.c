#include "images/import/document.h"

#include "cow-store/base/file.h"
#include "cow-store/base/json-screen.h"

enum {
    MAX_DOCUMENT_BYTES = 4 << 20
};

JsonNode *document_load(Slice slice, GError **error)
{
    if (slice.size_bytes > MAX_DOCUMENT_BYTES) {
        fail(error, TINE_ERROR_INVALID, "it is JSON of more than 4 MiB");
        return NULL;
    }
    g_autofree char *text = g_malloc0(slice.size_bytes + 1);
    if (!file_read_at(slice.fd, text, slice.size_bytes, slice.offset)) {
        fail_errno(error, "cannot read it");
        return NULL;
    }
    JsonNode *root = json_screen(text, slice.size_bytes) ? json_from_string(text, NULL) : NULL;
    if (!root)
        fail(error, TINE_ERROR_INVALID, "it is not valid JSON");
    return root;
}

JsonNode *document_get(JsonNode *node, const char *key)
{
    return node && JSON_NODE_HOLDS_OBJECT(node)
               ? json_object_get_member(json_node_get_object(node), key)
               : NULL;
}

unsigned document_count(JsonNode *array)
{
    return array && JSON_NODE_HOLDS_ARRAY(array) ? json_array_get_length(json_node_get_array(array))
                                                 : 0;
}

JsonNode *document_at(JsonNode *array, unsigned index)
{
    return index < document_count(array) ? json_array_get_element(json_node_get_array(array), index)
                                         : NULL;
}

const char *document_text(JsonNode *node)
{
    return node && json_node_get_value_type(node) == G_TYPE_STRING ? json_node_get_string(node)
                                                                   : "";
}

const char *document_field(JsonNode *node, const char *key)
{
    return document_text(document_get(node, key));
}

GList *document_keys(JsonNode *node)
{
    if (!node || !JSON_NODE_HOLDS_OBJECT(node))
        return NULL;
    return g_list_sort(json_object_get_members(json_node_get_object(node)), (GCompareFunc)strcmp);
}
