/* JSON from a guest's browser, which is not trusted. No I/O. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "cow-store/base/error.h"

/* As untrusted_json_parse(). Release the result with json_decref(). */
json_t *guest_json_parse(char *text, size_t size, GError **error);

/* These follow `path`, such as "result.data", down through objects. `node` may be NULL. What is
 * missing or of another type reads as NULL, "" or 0. A string ends at its first NUL. These two
 * return what `node` owns. */
json_t *guest_json_find(json_t *node, const char *path);
const char *guest_json_string(json_t *node, const char *path);

/* Rounded up, and kept within 0 and INT32_MAX. */
int32_t guest_json_count(json_t *node, const char *path);

/* A string cut to 2 KiB, between characters. Free with g_free(). */
char *guest_json_label(json_t *node, const char *path);

/* A string's base64, decoded. Never NULL. */
GBytes *guest_json_bytes(json_t *node, const char *path);
