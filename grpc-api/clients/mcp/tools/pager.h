/* Keeps the texts that are too long to show whole, so that the rest can be asked for. The oldest
 * are dropped first. Any thread may call. No I/O. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

enum {
    PAGE_BYTES = 32 * 1024,
    /* The most that a tool gathers for one text. */
    OUTPUT_BYTES_MAX = 16 * 1024 * 1024,
};

/* Brings output within OUTPUT_BYTES_MAX, and returns how much it dropped. It keeps the first half
 * of that limit and the end, and drops from the middle. */
size_t output_trim(GString *output);

typedef struct Pager Pager;

/* It keeps the newest text even if that alone is over `kept_bytes`. */
Pager *pager_new(size_t kept_bytes);
void pager_free(Pager *pager);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pager, pager_free)

/* These two return texts to show, one after the other. Free them with g_strfreev(). */

/* Any bytes as UTF-8: all of them if they fit `shown_bytes`, or else the start, a notice and the
 * end. */
GStrv pager_cut(Pager *pager, const char *bytes, size_t size, size_t shown_bytes);

/* A page of the text that a notice named, and another notice if more follows. */
GStrv pager_read(Pager *pager, uint32_t id, size_t offset, GError **error);
