/* Paths and patterns, as COPY and .dockerignore take them. */
#pragma once

#include "cow-store/base/error.h"

#define WILDCARD_CHARACTERS "*?[\\"

/* `path` from `base`, which is absolute, with no `.`, `..` or spare slash. `..` stops at the top.
 * Free with g_free(). */
char *path_join_clean(const char *base, const char *path);

/* Whether it has more `..` than it has gone down. */
bool path_climbs_out(const char *path);

/* `*`, `?` and `[a-z]` match within a name, `**` matches across folders, and `\` escapes. A pattern
 * that matches a folder matches all that is in it. */
GRegex *wildcard_compile(const char *pattern, GError **error);

/* `path` may be any bytes. */
bool wildcard_matches(const GRegex *wildcard, const char *path);
