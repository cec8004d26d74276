/* JSON that a guest wrote. No I/O. */
#pragma once

#include <json-glib/json-glib.h>
#include <stdint.h>

#include "cow-store/base/error.h"

/* Bounds the depth and the number of values. May change `text`. */
JsonNode *guest_json_parse(char *text, size_t size, GError **error);

/* These follow `path`, such as "result.data", down through objects. `node` may be NULL. What is
 * missing or of another type reads as NULL, "" or 0. */
JsonNode *guest_json_find(JsonNode *node, const char *path);
const char *guest_json_string(JsonNode *node, const char *path);

/* Rounded up, and kept within 0 and INT32_MAX. */
int32_t guest_json_count(JsonNode *node, const char *path);

/* A string of a length that is fit to show. Free with g_free(). */
char *guest_json_label(JsonNode *node, const char *path);

/* A string's base64, decoded. Never NULL. */
GBytes *guest_json_bytes(JsonNode *node, const char *path);
