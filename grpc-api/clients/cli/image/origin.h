/* The SOURCE of `image import`. */
#pragma once

#include "cow-store/base/error.h"

/* It has a path or a reference. */
typedef struct {
    char *path; /* "-" for stdin */
    char *reference;
    char *tag; /* NULL unless it follows the path */
} Origin;

/* Asks the file system only whether things exist. Clear the result even after a failure. */
bool origin_parse(const char *text, Origin *origin, GError **error);
void origin_clear(Origin *origin);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Origin, origin_clear)
