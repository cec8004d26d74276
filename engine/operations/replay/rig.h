/* A QEMU process that records or replays, from the moment at which a recording begins. It ends with
 * the engine. Calls block. One thread at a time may use a Rig. */
#pragma once

#include "engine/vm/vm.h"

/* A version stands for the machine of a DomainMode, and for the way that its state is prepared. */
enum {
    RECORDING_VERSION_ADAPTIVE = 1, /* whose pace followed the host's */
    RECORDING_VERSION = 2,
};

typedef struct {
    QemuProcess *process;
    Disk *disk;
    GBytes *network; /* what the guest remembers of it, or NULL */
    int tether_fd;
    int log_fd;
    /* Neither blocks, and neither ever ends. */
    int to_agent_fd;
    int from_agent_fd;
} Rig;

typedef struct {
    DomainMode mode;
    const Record__Profile *profile;
    Content content; /* with memory */
    Disk *disk;      /* over that content's; it must outlive the rig */
    GBytes *log;     /* to replay, which has passed log_check() */
    uint32_t version;
} RigSpec;

/* The guest is loaded, and paused. */
Rig *rig_new(Platform *platform, const RigSpec *spec, Task *task, GError **error);

/* Returns once the process is gone. */
void rig_free(Rig *rig);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rig, rig_free)

/* Whether the host has yet to finish one of the guest's requests to its disk. */
bool rig_awaits_disk(const Rig *rig);

/* Takes in the memory and the disk of a guest that executes nothing. QEMU does not drain a logged
 * disk, so a request that is under way may still change either. */
bool rig_capture(Rig *rig, Ingest *ingest, Content *content, GError **error);
