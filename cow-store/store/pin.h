/* What keeps a tree from being collected. A Tree is only a name: whoever reads one, builds on one
 * or makes a disk of one must see to it that something keeps it meanwhile. These do:
 *
 *   a Pin      until it is freed. Each Entry of the catalog has one.
 *   an Ingest  the trees that it builds on and those that it has made, until it is freed.
 *   a disk     its base, for as long as its folder exists.
 *
 * Any thread may call, and no call blocks. */
#pragma once

#include "cow-store/store/store.h"

typedef struct Pin Pin;

/* The trees must be committed, and kept by something else until this returns. One whose pages may
 * have gone cannot be pinned again. A pin may outlive its store. */
Pin *pin_new(Store *store, const Tree *trees, size_t count);
void pin_free(Pin *pin);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pin, pin_free)
