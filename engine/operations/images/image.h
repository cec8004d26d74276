/* Images, for other operations: storing, booting and sizing them. Calls block. Those that build or
 * boot need the driver to have started. */
#pragma once

#include "engine/core/scratch.h"
#include "engine/operations/images/images.h"
#include "images/recipes/recipe.h"
#include "snapshot/content.h"

/* Whether it is a built-in image whose recipe has changed since it was built. Does not block. */
bool image_is_outdated(Entry *image);

/* The recipe to give image_build_once() for `reference`, if that names a built-in image which is
 * missing or outdated. `found` is what the catalog has for it, or NULL. Does not block. */
const Recipe *image_find_recipe(const char *reference, Entry *found);

/* The entry of a built-in image, which is built first if it is missing or outdated. Callers that
 * want the same image wait for the first, and share its result. If an outdated image cannot be
 * built again, it is returned as it is, and this engine does not try again. */
Entry *image_build_once(Engine *engine, const Recipe *recipe, Task *task, GError **error);

/* Adds a file of an image to the ingest. */
bool image_store_file(Ingest *ingest, const char *path, Task *task, Tree *out, GError **error);

/* Writes a tree to the new file `name` in `directory`. */
bool image_export_file(Engine *engine, const Record__Tree *record, const char *directory,
                       const char *name, Task *task, GError **error);

/* Gives `folder` the disk and the kernel of `base`, from which tine-assemble starts libguestfs's
 * appliance, and sets the options for running it there. */
bool image_prepare_appliance(Engine *engine, Entry *base, const char *folder,
                             ImageBuildOptions *options, Task *task, GError **error);

/* Commits what image_check_naming() has passed. The name moves from the image that has it, whose
 * VMs and snapshots are unharmed. If that image is just the same, it stays, and keeps its boots.
 * `ingest` may be NULL, and `image->added_bytes` is the caller's to set. */
Entry *image_commit(Engine *engine, const ImageNaming *naming, const Record__Image *image,
                    Ingest *ingest, GError **error);

/* A snapshot of the image, freshly booted on `profile`. `disk` is the image's, grown to fit.
 * Callers share it, as they do a built-in image. */
Entry *image_boot_once(Engine *engine, Entry *image, const Record__Profile *profile,
                       const Tree *disk, Task *task, GError **error);

/* Boots `disk` with no init, so that only the agent runs and nothing writes to the disk unasked.
 * This starts the driver itself. */
ScratchVm *image_boot_without_init(Engine *engine, const Record__Profile *profile, const Tree *disk,
                                   Task *task, GError **error);

/* What a VM gets from an image with such a disk, if nothing else is asked for. */
Record__Profile sizing_default(uint64_t disk_bytes);

/* Gives the profile each size that is not 0, and refuses what cannot be done. */
bool sizing_apply(Record__Profile *profile, uint64_t memory_bytes, uint32_t cpus,
                  uint64_t disk_bytes, GError **error);

/* The grown disk is committed, and only the pin keeps it from being collected. */
Pin *sizing_grow_disk(Store *store, Tree *disk, uint64_t size_bytes, GError **error);
