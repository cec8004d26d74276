/* Takes the values of secrets out of what a server sends. No I/O. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "engine/host/io/byte-queue.h"

typedef struct Mask Mask;

/* An empty set, for the digests of the values in which a response has paused or broken off. */
GHashTable *cut_values_new(void);

/* All the masks of a vault share `cut_values`, and one thread. With NULL, a mask has its own. */
Mask *mask_new(GHashTable *cut_values);
void mask_free(Mask *mask);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mask, mask_free)

/* Replaces `text` with `replacement` from now on, unless it is so short that it would turn up by
 * chance. It may hold any of the mask's values. */
void mask_add(Mask *mask, const char *text, const char *replacement);

/* The same for a value as it is, and as a URL, JSON or base64 would have it. */
void mask_add_encodings(Mask *mask, const char *value, const char *placeholder);

/* Whether more bytes will follow those at hand. */
typedef enum {
    MORE_SOON,
    MORE_LATE,            /* the server has paused, and may be waiting for the guest */
    MORE_IN_NEXT_MESSAGE, /* of a WebSocket, which must have all of this one first */
    MORE_NONE,
    MORE_LOST, /* the server broke off */
} MoreInput;

/* What a server sent, until no value can begin in it any more. A zeroed one is empty. */
typedef struct {
    ByteQueue bytes;
    size_t passed;    /* how many of them the guest has had */
    bool is_withheld; /* no pause lets the rest through */
} Unmasked;

/* Passes `input` on to `output`, but for a tail that later input may complete. With `same_size`, a
 * replacement is cut or padded to the size of what it replaces. */
void mask_apply(const Mask *mask, Unmasked *input, ByteQueue *output, MoreInput more,
                bool same_size);
