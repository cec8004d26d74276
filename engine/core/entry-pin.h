/* A pin on a snapshot that an operation is using keeps it from being pruned, as a Pin on a tree
 * keeps its pages from being collected. Any thread may call, and nothing here blocks. */
#pragma once

#include "snapshot/catalog.h"

typedef struct EntryPins EntryPins;
typedef struct EntryPin EntryPin;

EntryPins *entry_pins_new(Catalog *catalog);
void entry_pins_free(EntryPins *pins);

/* Fails with TINE_ERROR_NOT_FOUND if the entry has gone since it was looked up, or is going. */
EntryPin *entry_pins_add(EntryPins *pins, Entry *entry, GError **error);

/* For a snapshot that need not be in the catalog. NULL if it is being pruned. */
EntryPin *entry_pins_add_id(EntryPins *pins, const char *id);

void entry_pin_free(EntryPin *pin);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EntryPin, entry_pin_free)

/* Begin a pruning before listing the catalog, and end it after the removals. A pin that is freed
 * meanwhile still counts, since the list does not show what its operation did. Needs LOCK_PRUNE. */
typedef EntryPins Pruning;
Pruning *pruning_begin(EntryPins *pins);
void pruning_end(Pruning *pruning);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pruning, pruning_end)

/* Unless the snapshot is pinned, returns true, and refuses pins on it until the pruning ends. */
bool pruning_select(Pruning *pruning, const char *id);
