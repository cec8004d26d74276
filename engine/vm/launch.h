/* All that starting a guest takes out of the store, fetched once for any number of VMs. Calls
 * block. A Launch does not change, so threads may share it. */
#pragma once

#include "engine/vm/platform.h"
#include "snapshot/content.h"

typedef struct {
    /* What the VMs get. It borrows from the profile that was given, and from the driver. */
    Record__Profile profile;
    MemoryImage *memory;
    Tree memory_tree; /* of that memory with its patch, if it came from the store */
    /* Either the first, to restore a snapshot, or the other two, to boot. */
    GBytes *devices;
    GBytes *kernel;
    GBytes *initramfs;
    /* What the guest remembers, if it is restored. */
    GBytes *network;
    bool has_placeholders;
    Foreground *foreground;
    MemoryReservation *reservation; /* for its VMs that do not run yet */
} Launch;

/* For `count` VMs that are restored from `content`, or that boot if that is NULL or has no memory.
 * A boot is tied to no earlier hardware, so it takes only its sizes and accelerator from `profile`.
 */
Launch *launch_prepare(Platform *platform, const Record__Profile *profile, const Content *content,
                       size_t count, Task *task, GError **error);

/* One that the caller fills. */
Launch *launch_new(Platform *platform, const Record__Profile *profile);

/* Reads its memory image into the host's cache, if its guests would otherwise not share that.
 * launch_prepare() has done this. */
void launch_read_ahead(const Launch *launch);

/* Fails unless the host can restore the launch's memory, and has room for `count` such VMs.
 * launch_prepare() has done this. */
bool launch_admit(Launch *launch, Platform *platform, size_t count, GError **error);

/* The true rate of its guests' TSC, or 0 under KVM, which tells them itself. */
uint32_t launch_tsc_khz(const Launch *launch);

/* How far the memory of `count` VMs may be from the image that they map. */
size_t launch_max_patch_pages(size_t count);

/* The agent's part of the initramfs of a boot. */
GBytes *launch_load_agent_archive(GError **error);

void launch_free(Launch *launch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Launch, launch_free)
