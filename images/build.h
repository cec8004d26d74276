/* Builds a recipe into the files that a VM boots from. */
#pragma once

#include "images/programs/assembler.h"
#include "images/recipes/recipe.h"

/* Paths in the build's folder. The files belong to the caller, who also removes them. */
typedef struct {
    char *disk;    /* sparse and raw: one ext4 with 4 KiB blocks, and no partition table */
    char *kernel;  /* the image's own */
    char *modules; /* see images/formats/initramfs.h */
} ImageFiles;

void image_files_free(ImageFiles *files);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ImageFiles, image_files_free)

/* Blocks for a minute or more. A build that fails or is cancelled leaves no process, mount or file
 * behind. Builds in different folders may run at once. */
ImageFiles *image_build(const Recipe *recipe, const ImageBuildOptions *options, Task *task,
                        GError **error);

/* Fails, naming the package or setting that is missing, if this user cannot build images on this
 * host. Blocks briefly. image_build() starts with it. */
bool image_check_host(GError **error);
