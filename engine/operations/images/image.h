/* The slow things that an image needs only once. Callers that want the same wait for the first, and
 * then share its result. Calls block, and the driver must have started. */
#pragma once

#include "engine/core/core.h"
#include "engine/operations/images/image-naming.h"
#include "images/recipe.h"

/* The entry of a built-in image, which is built and stored if there is none. */
Entry *image_build_once(Engine *engine, const Recipe *recipe, Task *task, GError **error);

/* Adds a file of an image to the ingest. */
bool image_store_file(Ingest *ingest, const char *path, Task *task, Tree *out, GError **error);

/* The other way: makes the file `name` in `directory`. */
bool image_export_file(Engine *engine, const Record__Tree *record, const char *directory,
                       const char *name, Task *task, GError **error);

/* Commits what image_check_naming() has passed. The name moves from the image that has it, whose
 * VMs and snapshots are unharmed. If that image is just the same, it stays, and keeps its boots.
 * `ingest` may be NULL, and `image->added_bytes` is the caller's to set. */
Entry *image_commit(Engine *engine, const ImageNaming *naming, const Record__Image *image,
                    Ingest *ingest, GError **error);

/* A snapshot of the image, freshly booted on `profile`. `disk` is the image's, grown to fit. */
Entry *image_boot_once(Engine *engine, Entry *image, const Record__Profile *profile,
                       const Tree *disk, Task *task, GError **error);
