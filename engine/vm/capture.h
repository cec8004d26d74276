/* A VM's memory, devices and disk, taken at one instant. Calls block, and need the VM's job lock.
 */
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

    /* What was copied out of a running guest: its memory is `changed`, over `image`. That is
     * its memory image, with any pages that were stored before the pause. */
    Tree image;
    RamPages *changed;
    size_t changed_pages; /* by which it differs from its memory image, roughly */
    GBytes *devices;
    GBytes *network;

    Vm *vm;
    Foreground *foreground;
    bool holding;
} Capture;

/* `record` is the VM's. One without a process gives what it has: saved content, or only a disk. */
Capture *capture_take(Vm *vm, const Record__Vm *record, CaptureMode mode, GError **error);

/* What starts `count` VMs from a capture at once, while it is still to be stored. Sets `*launch` to
 * NULL where they are better started from the store. */
bool capture_prepare_launch(Capture *capture, const Record__Profile *profile, size_t count,
                            Launch **launch, GError **error);

/* For a guest that was held and has been halted: lets the VM start again while the capture lasts.
 */
void capture_end_hold(Capture *capture);

/* Hashes and compresses the memory. */
bool capture_store(Capture *capture, GError **error);

/* After the commit: the live disk lets go of what is now in the store. */
void capture_rebase_disk(Capture *capture);

/* Needs no lock, unless it holds the guest. */
void capture_free(Capture *capture);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Capture, capture_free)

/* A capture copies every page that differs from the VM's memory image, however long ago it was
 * written. So once much has been copied, the VM is moved onto an image of its latest snapshot. */

/* Says that a capture or a start has copied so many pages, by which the committed tree `memory`
 * differs from the running VM's image. This may plan a move. It does not block. */
void vm_count_copied_pages(Vm *vm, const Tree *memory, size_t copied_pages);

/* Since the move was planned, the VM may have been suspended, rolled back or moved. */
bool vm_can_move_memory(Vm *vm, const MemoryMove *move);

/* Pauses the guest, and puts `image` under its RAM, as ram_move() does. */
bool vm_move_memory(Vm *vm, const MemoryImage *image, const TreeDiff *between, GError **error);
