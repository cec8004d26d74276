/* A VM's memory, devices and disk, taken at one instant. Calls block, and need the VM's turn. */
#pragma once

#include "engine/vm/vm.h"

typedef enum {
    CAPTURE_AND_RESUME,
    /* The guest stays paused until the capture is freed, so that it can be halted with nothing
     * lost. If it has not been halted by then, it runs on. */
    CAPTURE_AND_HOLD,
} CaptureMode;

typedef struct {
    /* Only its disk is set before capture_store(). It is durable once `ingest` is committed. */
    Content content;
    Ingest *ingest;
    uint64_t pause_us;
    uint64_t audit_position;

    /* What was copied out of a running guest: its memory is `changed`, over `image`. */
    Tree image;
    RamPages *changed;
    GBytes *devices;
    GBytes *network;

    Vm *vm;
    Rush *rush;
    bool holding;
} Capture;

/* `record` is the VM's. One without a process gives what it has: saved content, or only a disk. */
Capture *capture_take(Vm *vm, const Record__Vm *record, CaptureMode mode, GError **error);

/* What starts `count` VMs from a capture at once, while it is still to be stored. Sets `*launch` to
 * NULL where they are better started from the store. */
bool capture_prepare_launch(Capture *capture, const Record__Profile *profile, size_t count,
                            Launch **launch, GError **error);

/* Hashes and compresses the memory. */
bool capture_store(Capture *capture, GError **error);

/* After the commit: the live disk lets go of what is now in the store. */
void capture_rebase_disk(Capture *capture);

/* Needs no turn, unless it holds the guest. */
void capture_free(Capture *capture);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Capture, capture_free)
