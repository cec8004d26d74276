/* A guest's files at one moment: a listing, and the disk that its extents point into. The host
 * never reads the structure of a guest's file system, only the bytes that a listing names. Calls
 * block. */
#pragma once

#include "cow-store/tree/tree.h"
#include "engine/operations/compare/listing.h"

typedef struct {
    Listing *listing;
    /* The disk is in the store, or else it is a file. */
    Store *store;
    Tree disk;
    Pin *pin;
    int disk_fd;
} Scene;

/* These take over `listing`, and the second `disk_fd` too. The first pins the tree. */
Scene *scene_in_store(Listing *listing, Store *store, const Tree *disk);
Scene *scene_in_file(Listing *listing, int disk_fd);
void scene_free(Scene *scene);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scene, scene_free)

/* Any range inside a regular file. */
bool scene_read(const Scene *scene, const ListedFile *file, void *out, size_t size, uint64_t offset,
                GError **error);

/* The first offset from `offset` on that is not in a hole, or else the file's size. */
uint64_t listed_file_skip_hole(const ListedFile *file, uint64_t offset);
