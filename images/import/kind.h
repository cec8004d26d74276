/* What an uncompressed source is, from its first bytes. */
#pragma once

#include "images/rootfs/decoder.h"

typedef enum {
    SOURCE_TAR,
    SOURCE_QCOW2, /* one that names no other file */
    SOURCE_RAW_DISK,
} SourceKind;

/* Blocks. Fails for anything else, and names the format if it is a known one. */
bool source_kind_detect(Slice slice, SourceKind *kind, GError **error);
