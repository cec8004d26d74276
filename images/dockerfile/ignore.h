/* A .dockerignore. Paths are relative to the context, with no slash at either end. */
#pragma once

#include "cow-store/base/error.h"

typedef struct Ignore Ignore;

Ignore *ignore_parse(const void *text, size_t size, GError **error);
void ignore_free(Ignore *ignore);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Ignore, ignore_free)

/* The last line that matches the path, or a folder above it, decides. */
bool ignore_excludes(const Ignore *ignore, const char *path);

/* Whether a `!` line might match something in the folder. */
bool ignore_may_except_within(const Ignore *ignore, const char *folder);
