/* JSON from an image, a guest or a client. No I/O. */
#pragma once

#include <jansson.h>

/* NULL if it is malformed, nests more than 32 deep or has more than about 100,000 values. Half a
 * surrogate pair reads as U+FFFD, for which this changes `text`. `flags` are added to Jansson's. */
json_t *untrusted_json_parse(char *text, size_t size, size_t flags);
