/* Any source of an import, as a root file system that is ready to be a VM's. */
#pragma once

#include "images/import/pull.h"
#include "images/rootfs/rootfs.h"
#include "snapshot/records.pb-c.h"

typedef struct {
    int fd;    /* the source's file, unless it is pulled */
    Pull pull; /* if it has a reference */
    const char *tag;
    uint64_t disk_bytes; /* 0 if it is to follow the content */
    int base_disk_fd;
    int base_kernel_fd;
    bool kvm;
} Source;

/* Fails as source_read() would for a file that begins wrongly. Of `source`, it needs only `fd` and
 * `tag`. The rest is as for source_kind_preview(). */
bool source_identify(const Source *source, bool is_whole, GError **error);

/* Returns the image's command line and config; free them with record__boot__free_unpacked().
 * Blocks, keeps files in the current folder and changes the environment: call it in a process of
 * its own. */
Record__Boot *source_read(const Source *source, Rootfs *rootfs, Task *task, GError **error);
