/* A QEMU process that records or replays, starting from a snapshot's content. It ends with the
 * engine. Calls block. One thread at a time may use a ReplayMachine. */
#pragma once

#include "engine/vm/vm.h"

/* A version stands for the machine of a DomainMode, and for the way that its state is prepared. */
enum {
    RECORDING_VERSION = 2
};

/* Refuses a recording of another version, or one whose sizes do not agree. No I/O. */
bool recording_check(const Record__Recording *recording, GError **error);

typedef struct {
    QemuProcess *process;
    Disk *disk;
    GBytes *network; /* the saved state of its network, or NULL */
    int kill_on_close_fd;
    int log_fd;
    /* Non-blocking pipes, which never reach end of file. */
    int to_agent_fd;
    int from_agent_fd;
} ReplayMachine;

typedef struct {
    DomainMode mode;
    const Record__Profile *profile;
    Content content; /* with memory */
    Disk *disk;      /* over that content's; it must outlive the machine */
    GBytes *log;     /* to replay, which has passed log_check() */
} ReplayMachineSpec;

/* The guest is loaded, and paused. */
ReplayMachine *replay_machine_new(Platform *platform, const ReplayMachineSpec *spec, Task *task,
                                  GError **error);

/* Returns once the process is gone. */
void replay_machine_free(ReplayMachine *qemu);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ReplayMachine, replay_machine_free)

/* Whether the host has yet to finish one of the guest's requests to its disk. */
bool replay_machine_awaits_disk(const ReplayMachine *qemu);

/* Captures the memory and the disk of a guest that is not running. QEMU does not drain a logged
 * disk, so a request that is under way may still change either. */
bool replay_machine_capture(ReplayMachine *qemu, Ingest *ingest, Content *content, GError **error);
