/* Tells the format of an import's source from its first bytes. */
#pragma once

#include "images/rootfs/decoder.h"

typedef enum {
    SOURCE_TAR,
    SOURCE_QCOW2, /* one that names no other file */
    SOURCE_RAW_DISK,
} SourceKind;

/* Of an uncompressed source. Blocks. Fails for anything else, and names the format if it is a known
 * one. */
bool source_kind_detect(Slice slice, SourceKind *kind, GError **error);

/* The same for a source that may be compressed. Unless it `is_whole`, the slice is only its start,
 * and the error may be ASSEMBLE_NEEDS_MORE. */
bool source_kind_preview(Slice slice, bool is_whole, SourceKind *kind, GError **error);
