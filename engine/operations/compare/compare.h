/* Looking into VMs and snapshots without disturbing them. As in engine.h, calls block, and errors
 * are complete. A relative path starts at "/". */
#pragma once

#include "engine/operations/compare/scan-result.h"

typedef struct Engine Engine;

typedef struct {
    const char *before; /* each a VM in any state, or a snapshot */
    const char *after;
    const char *const *paths; /* ends with NULL; none means "/" */
    bool disk_only;
    bool drops_ignored; /* leaves out the files that git ignores, unless they are among `paths` */
} CompareOptions;

typedef struct {
    /* Of Changes. With `disk_only`, the second and third are empty. */
    GArray *files;
    GArray *processes;
    GArray *ports;
    uint64_t memory_bytes;
    uint64_t disk_bytes;
    uint64_t ignored_count; /* of the Changes that were left out */

    ScanResult *scans[2];
    GStrv paths;
} Comparison;

Comparison *engine_compare(Engine *engine, const CompareOptions *options, Task *task,
                           GError **error);
void comparison_free(Comparison *comparison);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Comparison, comparison_free)

typedef bool (*PatchFunc)(const char *text, size_t size, void *data, GError **error);

/* Gives `take` the patch of each file in turn. Names are relative to the deepest folder that has
 * all of the compared paths. */
bool comparison_write_patch(const Comparison *comparison, PatchFunc take, void *data,
                            GError **error);

typedef struct {
    const char *source; /* a VM in any state, or a snapshot */
    const char *path;
    bool follow;
    bool disk_only;
    bool holes; /* otherwise they are given as zeros */
    bool attributes;
} ExtractOptions;

typedef bool (*TreePartFunc)(const Agent__TreePart *part, void *data, GError **error);

/* Gives `take` a file or a folder, as the agent's Download would. */
bool engine_extract(Engine *engine, const ExtractOptions *options, TreePartFunc take, void *data,
                    Task *task, GError **error);
