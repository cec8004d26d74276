/* Small archives, made in memory. Entries belong to root and carry no time, so the same calls give
 * the same bytes. Paths have no leading slash. */
#pragma once

#include <sys/types.h>

#include "cow-store/base/error.h"

typedef struct Packer Packer;

typedef enum {
    PACKER_CPIO, /* newc, as the kernel reads it */
    PACKER_TAR,
} PackerFormat;

Packer *packer_new(PackerFormat format);
void packer_free(Packer *packer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Packer, packer_free)

/* A failure in these is reported by packer_finish(). */
void packer_add_file(Packer *packer, const char *path, mode_t mode, const void *data, size_t size);
void packer_add_directory(Packer *packer, const char *path);
void packer_add_symlink(Packer *packer, const char *path, const char *target);
void packer_add_character_device(Packer *packer, const char *path, dev_t device);

GBytes *packer_finish(Packer *packer, GError **error);
