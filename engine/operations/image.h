/* The slow things that an image needs only once. Callers that want the same wait for the first, and
 * then share its result. Calls block, and the platform must have started. */
#pragma once

#include "engine/engine-private.h"
#include "images/recipe.h"

/* The entry of a built-in image, which is built and stored if there is none. */
Entry *image_build_once(Engine *engine, const Recipe *recipe, Task *task, GError **error);

/* A snapshot of the image, freshly booted on `profile`. `disk` is the image's, grown to fit. */
Entry *image_boot_once(Engine *engine, Entry *image, const Record__Profile *profile,
                       const Tree *disk, Task *task, GError **error);
