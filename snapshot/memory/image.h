/* A memory image: a tree of guest RAM, written out as a sparse file whose name says which. */
#pragma once

#include "cow-store/tree/tree.h"

/* Some pages of a guest's RAM. */
typedef struct {
    size_t count;
    uint64_t *numbers; /* ascending */
    uint8_t *pages;    /* their content, one after the other */
    size_t capacity;   /* in pages */
} RamPages;

/* An empty set, whose memory is already there, so that filling it takes no page fault. */
RamPages *ram_pages_new(size_t capacity, GError **error);

/* Copies `numbers`, which must fit. The content is for the caller to fill. */
void ram_pages_set_numbers(RamPages *set, const uint64_t *numbers, size_t count);

RamPages *ram_pages_ref(RamPages *set);
void ram_pages_unref(RamPages *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RamPages, ram_pages_unref)

/* How to give a process some memory: map `fd`, then write `patch` over it. The image counts as in
 * use while any process has the descriptor, or a mapping of it. */
typedef struct {
    int fd;
    Tree tree; /* what the file holds */
    Pin *pin;  /* of that tree */
    RamPages *patch;
} MemoryImage;

void memory_image_free(MemoryImage *image);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryImage, memory_image_free)

/* Returns once the image's data is in the host's page cache. If it was there, this is quick. */
void memory_image_read_ahead(const MemoryImage *image);

/* Whether the host has failed to write this image to its disk, so that pages which have left its
 * cache may read wrong. Images are never synced, and this does not wait. */
bool memory_image_is_lost(int fd);

/* The name of a file that is written during this boot of the host. Free with g_free(). */
char *memory_image_name(const Tree *tree);
bool memory_image_parse_name(const char *name, Tree *tree);
