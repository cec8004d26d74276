/* All that starting a guest takes out of the store, fetched once for any number of VMs. Calls
 * block. A Launch does not change, so threads may share it. */
#pragma once

#include "engine/vm/boot-archive.h"
#include "engine/vm/platform.h"
#include "snapshot/content.h"

typedef struct {
    /* What the VMs get. It borrows from the profile that was given. */
    Record__Profile profile;
    Board board;
    MemoryImage *memory;
    /* Either the first, to go on from a snapshot, or the other two, to boot. */
    GBytes *devices;
    GBytes *kernel;
    GBytes *initramfs;
    /* What the guest remembers, if it goes on from a snapshot. */
    GBytes *network;
    bool has_placeholders;
} Launch;

/* For `count` VMs that go on from `content`, or that boot if that is NULL or has no memory. A boot
 * is tied to no earlier hardware, so it takes only its sizes and accelerator from `profile`. */
Launch *launch_prepare(Platform *platform, const Record__Profile *profile, const Content *content,
                       size_t count, Task *task, GError **error);
void launch_free(Launch *launch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Launch, launch_free)
