/* What of an entry may leave a home or enter one. A manifest is an Entry that has only that, with
 * its Evidence. No I/O. */
#pragma once

#include "snapshot/entry.h"

enum {
    MANIFEST_MAX_ANCESTORS = 1000
};

/* A copy of an image, snapshot or recording without what belongs to its home: its parent, its
 * policy, and its ties to VMs, boots and builds. It points into itself, and borrows the rest. */
typedef struct {
    Record__Entry entry;
    Record__Snapshot snapshot;
    Record__Image image;
    Record__Recording recording;
} PortableEntry;

void portable_entry_init(PortableEntry *portable, Entry *entry);

/* `bytes` may be anything. Fails unless they are a manifest, in its one encoding, with nothing that
 * could harm the engine that takes it in or starts it. */
Entry *manifest_parse(GBytes *bytes, GError **error);
