/* Between an image's record and the settings that a Dockerfile changes. No I/O. */
#pragma once

#include "images/dockerfile/dockerfile.h"
#include "snapshot/records.pb-c.h"

/* `config` may be NULL. */
ImageSettings image_settings_from_record(const Record__Config *config);

/* The record borrows from the settings, and from `labels`, which labels_inherit() made of theirs.
 */
Record__Config image_settings_to_record(const ImageSettings *settings, GPtrArray *labels);
