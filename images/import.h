/* Turns a container image, a root file system or a disk into the disk of an image. All that looks
 * at the source does so in another process, which is confined. */
#pragma once

#include "images/programs/assembler.h"
#include "snapshot/records.pb-c.h"

/* The file in the import's folder that the caller takes. */
#define IMPORT_DISK ASSEMBLE_DISK

/* No string is NULL. */
typedef struct {
    int fd;                         /* the source's file, which is empty if it is pulled */
    const char *registry_reference; /* empty unless it is pulled */
    bool insecure_registry;
    const char *tag;
    uint64_t disk_bytes; /* 0 to follow the content */
} ImportSource;

/* What can be said of the options without the source. Does not block. */
bool import_check_source(const ImportSource *source, GError **error);

/* Fails unless the source's file begins as one that can be imported. Unless it `is_whole`, the
 * error may be ASSEMBLE_NEEDS_MORE. It needs no folder. Blocks. */
bool import_identify(const ImportSource *source, bool is_whole, const ImageBuildOptions *options,
                     Task *task, GError **error);

/* Blocks. Returns the image's command line and config; free them with
 * record__boot__free_unpacked(). The caller removes the folder, whatever the result. */
Record__Boot *import_run(const ImportSource *source, const ImageBuildOptions *options, Task *task,
                         GError **error);
