/* The files of the memory images. It keeps the tree of each in the store, since a VM that starts on
 * an image builds its snapshots on that tree. Calls block; any thread may call. */
#pragma once

#include "snapshot/memory/image.h"

typedef struct ImageFolder ImageFolder;

/* Removes all that is not an image of this store, written during this boot of the host. */
ImageFolder *image_folder_open(const char *directory, Store *store, GError **error);
void image_folder_free(ImageFolder *folder);

typedef struct {
    Tree tree;
    Pin *pin;
    int64_t used_unix_us;
    uint64_t stored_bytes;
} ImageListing;

/* The one that was used last comes first. The array frees its pins. */
GArray *image_folder_list(ImageFolder *folder);

/* The caller keeps `tree` in the store during these three. The image is in use while any process
 * has the descriptor that they return, or a mapping of it. */

/* -1 if it is missing, with ENOENT, or was changed since it was written. */
int image_folder_peek(ImageFolder *folder, const Tree *tree);

/* The same, and notes the use. */
int image_folder_use(ImageFolder *folder, const Tree *tree);

/* Every page is verified on its way out of the store, and the file gets its name only then. */
int image_folder_write(ImageFolder *folder, const Tree *tree, Task *task, GError **error);

/* The first spares an image that is in use, and says whether it is gone. */
bool image_folder_evict(ImageFolder *folder, const Tree *tree);
void image_folder_remove(ImageFolder *folder, const Tree *tree);
