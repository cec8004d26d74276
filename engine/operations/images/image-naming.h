/* What a user calls an image that is being built or imported. */
#pragma once

#include "cow-store/base/error.h"

typedef struct {
    const char *name;   /* NULL or empty for a generated one */
    GHashTable *labels; /* may be NULL */
} ImageNaming;

/* The names of built-in images are refused: other images are made from them. Does not block. */
bool image_check_naming(const ImageNaming *naming, GError **error);
