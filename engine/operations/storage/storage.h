/* A home's storage as a whole. The rules at the top of engine.h apply. These take no VM's job
 * lock, and need neither libvirt nor free space. */
#pragma once

#include "snapshot/inventory.h"

typedef struct Engine Engine;

typedef struct {
    uint64_t store_bytes;
    uint64_t store_allocated_bytes;
    uint64_t cache_bytes;
} Footprint;

bool engine_footprint(Engine *engine, Footprint *footprint, GError **error);

typedef struct {
    GStrv removed_snapshots; /* names, oldest first */
    uint64_t freed_store_bytes;
    uint64_t freed_cache_bytes;
} Collection;

/* With `whole_cache`, it also drops the memory images that entries have, unless a VM maps them. */
Collection *engine_collect(Engine *engine, bool whole_cache, Task *task, GError **error);
void collection_free(Collection *collection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Collection, collection_free)

bool engine_compact(Engine *engine, uint64_t *returned_bytes, Task *task, GError **error);

typedef struct {
    Findings *findings; /* its damaged_entries include the VMs that map a damaged image */
    size_t checked_images;
    size_t damaged_images;
    uint64_t restored_bytes; /* to the store, from images */
} Health;

/* Whatever it finds damaged no longer starts. */
Health *engine_check(Engine *engine, Task *task, GError **error);
void health_free(Health *health);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Health, health_free)

/* Whether `id` is that of a record which cannot be read, and which engine_remove() therefore does
 * not know. Does not block. */
bool engine_record_is_damaged(Engine *engine, const char *id);
bool engine_remove_damaged_record(Engine *engine, const char *id, GError **error);

UsageReport *engine_measure(Engine *engine, Task *task, GError **error);

/* What the entry's live disk, if it has one, takes of the file system. */
uint64_t engine_overlay_bytes(Engine *engine, Entry *entry);
