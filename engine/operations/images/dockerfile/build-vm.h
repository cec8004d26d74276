/* The scratch VM in which a build's steps run. It boots with no init, so that nothing but the steps
 * writes to its disk. Calls block, and one thread makes them all. */
#pragma once

#include "cow-store/tree/tree.h"
#include "engine/operations/images/dockerfile/context.h"
#include "engine/operations/images/images.h"

typedef struct BuildVm BuildVm;

/* `task` must outlive it. */
BuildVm *build_vm_open(Engine *engine, const Record__Profile *profile, const Tree *disk, Task *task,
                       GError **error);
void build_vm_free(BuildVm *builder);

/* The first RUN opens the network to what `options` allow, and to the host's apt mirrors. */
bool build_vm_run(BuildVm *builder, const Step *step, const BuildOptions *options, GError **error);

bool build_vm_copy(BuildVm *builder, const Step *step, const Selection *selection, GError **error);

/* Ends whatever a step left running, and adds the disk to `ingest`. Once that is committed, call
 * the second. */
bool build_vm_capture(BuildVm *builder, Ingest *ingest, Tree *disk, GError **error);
bool build_vm_rebase(BuildVm *builder, GError **error);
