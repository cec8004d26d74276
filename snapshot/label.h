/* Labels: pairs that a user puts on an entry, that its descendants inherit, and that select. A
 * table of labels maps strings to strings, and may be NULL. */
#pragma once

#include "snapshot/entry.h"

bool labels_check(GHashTable *labels, GError **error);

/* Whether the entry has every one of `labels`. */
bool labels_match(GHashTable *labels, const Record__Entry *entry);

/* Record__Labels in the order of their keys: those of `source`, which may be NULL, under `added`.
 * The array borrows the strings of both. */
GPtrArray *labels_inherit(const Record__Entry *source, GHashTable *added);
