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
    Content content; /* durable once `ingest` is committed */
    Ingest *ingest;
    uint64_t pause_us;
    uint64_t audit_position;

    Vm *vm;
    bool holding;
} Capture;

/* `record` is the VM's. One without a process gives what it has: saved content, or only a disk. */
Capture *capture_take(Vm *vm, const Record__Vm *record, CaptureMode mode, GError **error);

/* After the commit: the live disk lets go of what is now in the store. */
void capture_rebase_disk(Capture *capture);

void capture_free(Capture *capture);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Capture, capture_free)
