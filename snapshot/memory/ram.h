/* A guest's RAM, reached from outside the QEMU process that holds it.
 *
 * QEMU maps a memory image privately, so the kernel itself tracks what the guest has changed: a
 * page that was written is no longer backed by the file. Calls block. */
#pragma once

#include <sys/types.h>

#include "cow-store/base/error.h"
#include "cow-store/store/page.h"

/* Some pages of a guest's RAM. */
typedef struct {
    size_t count;
    uint64_t *numbers; /* ascending */
    uint8_t *pages;    /* their content, one after the other */
} RamPages;

/* Copies `numbers`. The content is for the caller to fill. */
RamPages *ram_pages_new(const uint64_t *numbers, size_t count, GError **error);
void ram_pages_free(RamPages *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RamPages, ram_pages_free)

typedef struct Ram Ram;

/* Finds where the process has mapped a memory image of this size. */
Ram *ram_open(pid_t pid, uint64_t size_bytes, GError **error);
void ram_free(Ram *ram);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Ram, ram_free)

/* Every page that was written since the image was mapped. The guest must be paused. */
RamPages *ram_copy_changed(Ram *ram, GError **error);

/* The guest must not have started. */
bool ram_write(Ram *ram, const RamPages *set, GError **error);
