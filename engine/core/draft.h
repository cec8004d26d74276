/* Entries on their way to the catalog. A draft borrows all that it is given, and points into
 * itself, so it must stay where it was initialised. */
#pragma once

#include "engine/vm/vm.h"
#include "snapshot/entry.h"

/* The common fields of a new entry, made now. `labels` is from labels_inherit(), or NULL. */
Record__Entry entry_draft(char *id, char *name, GPtrArray *labels);

/* Makes the entry descend from the image that `source` is, or descends from. */
void entry_draft_inherit_image(Record__Entry *entry, const Record__Entry *source);

typedef struct {
    Record__Entry entry;
    Record__Vm vm;
    Record__Run run;
} VmDraft;

/* A copy of a VM's entry, or of entry_draft() for a new one. */
void vm_draft_init(VmDraft *draft, const Record__Entry *entry);

/* Running, as `vm` now is, from `launch`. */
void vm_draft_set_running(VmDraft *draft, const Vm *vm, const Launch *launch);

/* With no process, and with its live disk as before. */
void vm_draft_set_halted(VmDraft *draft, Record__State state);

/* Wholly in the store: suspended, or stopped if the snapshot has no memory. */
void vm_draft_set_saved(VmDraft *draft, const Record__Entry *snapshot);
