/* Moving a running VM onto a fresh memory image.
 *
 * A capture copies every page that differs from the VM's image, however long ago it was written. So
 * once captures have copied much, the latest is written out as an image, and put under the guest.
 * Its pauses are short again, and it shares its memory with its forks. Nothing else about the VM
 * changes, not even its process, so nothing is committed, and a move that fails costs only time. */
#pragma once

#include "engine/engine-private.h"

/* Moves happen one at a time, in lulls. */
Mover *mover_new(Engine *engine);

/* Cancels the move under way, waits for it, and drops the others. */
void mover_free(Mover *mover);

/* Says that a capture or a start has copied so many pages, by which `memory` differs from the
 * running VM's image. That tree must be committed. Needs the VM's turn, and does not block. */
void mover_note_copy(Mover *mover, Vm *vm, const Tree *memory, size_t copied_pages);
