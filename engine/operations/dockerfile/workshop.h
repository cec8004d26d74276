/* The VM in which a build's steps run. No entry names it, so a crash leaves nothing of it. It boots
 * with no init and no program of the image's, so that nothing but the steps writes to its disk.
 * Calls block, and one thread makes them all. */
#pragma once

#include "engine/core/core.h"
#include "engine/core/scratch.h"
#include "engine/operations/dockerfile/build.h"
#include "engine/operations/dockerfile/selection.h"

typedef struct {
    ScratchVm *vm;
    Task *task;
    bool has_mirrors;    /* its policy is in force */
    GStrv apt_variables; /* that lead apt to them */
} Workshop;

/* `task` must outlive it. */
Workshop *workshop_open(Engine *engine, const Record__Profile *profile, const Tree *disk,
                        Task *task, GError **error);
void workshop_free(Workshop *workshop);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Workshop, workshop_free)

bool workshop_run(Workshop *workshop, const Step *step, const BuildOrder *order, GError **error);
bool workshop_copy(Workshop *workshop, const Step *step, const Selection *selection,
                   GError **error);

/* Makes it for root, with its parents, unless it exists. */
bool workshop_make_folder(Workshop *workshop, const char *path, GError **error);

/* Writes a small file that root owns. */
bool workshop_write(Workshop *workshop, const char *folder, const char *name, const char *text,
                    GError **error);

/* Ends whatever a step left running, and takes in the disk. */
bool workshop_capture(Workshop *workshop, Ingest *ingest, Tree *disk, GError **error);

/* Once that is committed. */
bool workshop_rebase(Workshop *workshop, GError **error);
