/* Images from what other tools have made. */
#pragma once

#include "cow-store/base/task.h"
#include "engine/operations/images/image-naming.h"
#include "images/import.h"
#include "snapshot/entry.h"

typedef struct Engine Engine;

/* The naming and the source have passed their checks. Builds `base` if there is none, since the
 * image boots its kernel. Blocks. */
Entry *engine_import_image(Engine *engine, const ImageNaming *naming, const ImportSource *source,
                           Task *task, GError **error);

/* Refuses a source that does not begin as any that can be imported. `*size_bytes` of it have
 * arrived. That becomes 0, or else the size at which to ask again. Blocks. */
bool engine_check_image_start(const ImportSource *source, uint64_t *size_bytes, Task *task,
                              GError **error);
