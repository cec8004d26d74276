/* Takes the values of secrets out of what a server sends. No I/O. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "cow-store/base/byte-queue.h"

typedef struct Mask Mask;

Mask *mask_new(void);
void mask_free(Mask *mask);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mask, mask_free)

/* Has `text` become `replacement`, unless it is so short that it would turn up by chance. */
void mask_add(Mask *mask, const char *text, const char *replacement);

/* The same for a value as it is, and as a URL, JSON or base64 would have it. */
void mask_add_spellings(Mask *mask, const char *value, const char *placeholder);

/* What is known of the bytes after those at hand. */
typedef enum {
    SEQUEL_SOON,
    SEQUEL_LATE, /* the server has paused, and may be waiting for the guest */
    SEQUEL_NONE,
} Sequel;

/* Moves `input` to `output`, but for a tail that the sequel may complete. With `same_size`, a
 * replacement is cut or padded to the size of what it replaces. */
void mask_apply(const Mask *mask, ByteQueue *input, ByteQueue *output, Sequel sequel,
                bool same_size);
