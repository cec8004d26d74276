/* A guest's RAM, reached from outside the QEMU process that holds it.
 *
 * QEMU maps a memory image privately, so the kernel itself tracks what the guest has changed: a
 * page that was written is no longer backed by the file. The kernel also knows which image that is,
 * so no record has to. Calls block. One thread at a time may use a Ram. */
#pragma once

#include <sys/types.h>

#include "snapshot/memory/image.h"

typedef struct Ram Ram;

/* Takes `mapper_fd`, a connection to the process's mapper, and returns once that has finished
 * whatever an earlier engine asked of it. The tree of the mapped image is kept in `store`. */
Ram *ram_open(Store *store, pid_t pid, int mapper_fd, uint64_t size_bytes, GError **error);

/* A process that was never given an image ends with this. */
void ram_free(Ram *ram);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Ram, ram_free)

/* What the mapped image holds. Does not block. */
const Tree *ram_image(const Ram *ram);

/* Fails if the host could not write the image to its disk, so that pages may read wrong. */
bool ram_check(const Ram *ram, GError **error);

/* Replaces all of the content. The guest must not have started. */
bool ram_load(Ram *ram, const MemoryImage *image, GError **error);

/* For a capture of much memory: stores the changed pages while the guest runs, through a small
 * buffer. `*base` is then the image with those pages, and `*count` says how many they are. Until
 * ram_end_storing_ahead(), "changed" means different from `*base`.
 *
 * If no more than `least_pages` have changed, or writes cannot be tracked, `*base` is the image. */
bool ram_store_ahead(Ram *ram, size_t least_pages, Ingest *ingest, Tree *base, size_t *count,
                     GError **error);

/* Follows each of those, even one that failed. */
void ram_end_storing_ahead(Ram *ram);

/* An empty set, likely to be large enough for ram_copy_changed(). The guest may be running. */
RamPages *ram_make_room(Ram *ram, GError **error);

/* Every page that was written since the image was mapped. The guest must be paused. The result is a
 * new reference to `room`, if they fit there. */
RamPages *ram_copy_changed(Ram *ram, RamPages *room, GError **error);

/* Puts another image under the same content, after which only the pages that differ from that image
 * count as changed. `between` is the whole difference of the two images, or NULL if there is none.
 * The guest must be paused. `held_fd`, unless it is -1, stays open until the move is over, even if
 * the engine dies. */
bool ram_move(Ram *ram, const MemoryImage *image, const TreeDiff *between, int held_fd,
              GError **error);
