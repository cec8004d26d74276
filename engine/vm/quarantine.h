/* The trees that the latest `fsck` found damaged, on which no VM may start or be snapshotted.
 *
 * A start reads neither the disk nor memory that has an image, and a snapshot reads only what has
 * changed, so neither would notice. Each tree is an empty file in a folder of the home, which an
 * owner may delete to salvage what is left. Calls block. */
#pragma once

#include "engine/vm/vm.h"

/* `trees` is of Tree. One thread at a time may call this. */
bool quarantine_replace(const Home *home, const GArray *trees, GError **error);

/* These fail with TINE_ERROR_DAMAGED if the disk or the memory is among them. The second looks at
 * what a VM's live disk and process stand on, and needs its job lock. */
bool quarantine_check_content(const Home *home, const Content *content, GError **error);
bool quarantine_check_vm(const Vm *vm, GError **error);
