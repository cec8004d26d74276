/* Tar archives, unpacked into a Rootfs. Calls block. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "images/rootfs/decoder.h"
#include "images/rootfs/rootfs.h"

typedef enum {
    /* It must have tar's closing mark, since nothing else shows that it is whole. */
    ARCHIVE_OF_ROOT,
    /* Of a container image: it has whiteouts, and its digest shows that it is whole. */
    ARCHIVE_OF_LAYER,
} ArchiveKind;

/* Reads the decoder to its end. An error names the entry. */
bool rootfs_unpack(Rootfs *rootfs, Decoder *decoder, ArchiveKind kind, GError **error);

typedef struct archive TarReader;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TarReader, archive_read_free)

/* Sets `*entry` to NULL at the end. Names are bytes, as long as the process has the C locale. */
bool tar_read_header(TarReader *reader, struct archive_entry **entry, GError **error);
