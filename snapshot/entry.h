/* A VM, snapshot, image or recording as the catalog records it; records.proto has the fields.
 *
 * An Entry never changes, so any thread may read one that it holds a reference to. To change one,
 * copy the structs on the way to the field onto the stack, and commit that draft. */
#pragma once

#include "cow-store/store/store.h"
#include "snapshot/records.pb-c.h"

typedef const Record__Entry Entry;

/* Bits, so that a look-up can accept several. */
typedef enum {
    KIND_VM = 1 << 0,
    KIND_SNAPSHOT = 1 << 1,
    KIND_IMAGE = 1 << 2,
    KIND_RECORDING = 1 << 3,
    KIND_ANY = KIND_VM | KIND_SNAPSHOT | KIND_IMAGE | KIND_RECORDING,
} Kind;

/* Fails with TINE_ERROR_DAMAGED unless every part that its kind needs is there. */
Entry *entry_parse(const void *data, size_t size, GError **error);
GBytes *entry_serialize(const Record__Entry *entry);

/* Only for what entry_parse() and the catalog return, never for a draft. */
Entry *entry_ref(Entry *entry);
void entry_unref(Entry *entry);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Entry, entry_unref)

typedef struct {
    const char *name; /* of the field: "disk", "memory", "kernel" and so on */
    Tree tree;
} EntryPart;

/* An EntryPart for each tree that the record names. */
GArray *entry_list_parts(Entry *entry);

/* The Tree of each of those. Bundles store them in this order. */
GArray *entry_list_trees(Entry *entry);
GArray *entry_parts_to_trees(const GArray *parts);

/* Whether a later release has given it fields, which for all we know name trees. */
bool entry_has_unknown_fields(Entry *entry);

/* Keeps its trees until its last reference goes. Call it once, before the entry is shared. */
void entry_pin(Entry *entry, Store *store);

/* An empty array that unreferences its entries. */
GPtrArray *entry_array_new(void);

Kind entry_kind(const Record__Entry *entry);

/* Of a VM. It is dozing if the engine suspended it, for being idle or in a hibernation. A caller
 * cannot foresee that, so a suspend, a stop or a removal has the result that it would have on a
 * running VM. */
bool entry_is_running(const Record__Entry *vm);
bool entry_is_dozing(const Record__Entry *vm);

/* "VM", "snapshot or image" and so on, for messages. */
const char *kind_describe(Kind kinds);

/* "running" and so on. */
const char *state_describe(Record__State state);
