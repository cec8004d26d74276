/* JSON that may have any shape. What is missing, or of another type, reads as empty. */
#pragma once

#include <json-glib/json-glib.h>

#include "images/rootfs/decoder.h"

/* Blocks. Free with json_node_unref(). */
JsonNode *document_load(Slice slice, GError **error);

/* `node` may be NULL in all of these. Results are borrowed. */
JsonNode *document_get(JsonNode *node, const char *key);
unsigned document_count(JsonNode *array);
JsonNode *document_at(JsonNode *array, unsigned index);
const char *document_text(JsonNode *node);

/* The text of a member. */
const char *document_field(JsonNode *node, const char *key);

/* An object's keys, sorted. Free with g_list_free(). */
GList *document_keys(JsonNode *node);
