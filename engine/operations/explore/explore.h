/* Trying things in forks. As in engine.h, calls block, and errors are complete. */
#pragma once

#include "engine/operations/explore/branches.h"

typedef struct {
    const char *source; /* a VM in any state, or a snapshot */
    const char *const *attempts;
    size_t count;
    BranchOptions rules;
    uint32_t keep;
    bool first;
    bool promote;
} ExploreOptions;

typedef struct {
    Entry *origin;       /* the snapshot that was forked; NULL for a VM, unless an `end` is kept */
    GPtrArray *outcomes; /* the best first; each `end` is a snapshot in the catalog */
    bool promoted;
    Entry *replaced; /* what the VM was before that; may be NULL */
} Exploration;

/* That no branch passed is no failure. */
Exploration *engine_explore(Engine *engine, const ExploreOptions *options, Task *task,
                            GError **error);
void exploration_free(Exploration *exploration);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Exploration, exploration_free)

typedef struct {
    Entry *checkpoint; /* NULL for the VM's present state */
    Outcome *outcome;
} Probe;

typedef struct {
    size_t checkpoints;
    GArray *probes; /* in the order in which they were made */
    /* Both are NULL if the present passes. The first is NULL too if the oldest checkpoint fails. */
    const Probe *last_pass;
    const Probe *first_failure;
} Bisection;

/* Searches the checkpoints that led to the VM's present state, and that state, for where the
 * check begins to fail. It assumes that the check fails from there on. */
Bisection *engine_bisect(Engine *engine, const char *vm, const BranchOptions *rules, Task *task,
                         GError **error);
void bisection_free(Bisection *bisection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bisection, bisection_free)
