/* A fork that no entry names, so that nothing is left of it after a crash. It has its origin's
 * policy, and an audit record that outlasts it. Calls block; one thread makes them all. */
#pragma once

#include "engine/operations/explore/race.h"

typedef struct Branch Branch;

/* `origin`, `rules` and `task` must outlive it. */
Branch *branch_start(Engine *engine, Entry *origin, const char *name, const RaceRules *rules,
                     Task *task, GError **error);
void branch_free(Branch *branch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Branch, branch_free)

/* Runs the attempt, the check and the score, and fills in all of `outcome` but its time and its
 * end. After a failure, its status is for the caller to set. */
bool branch_run(Branch *branch, const char *attempt, Outcome *outcome, size_t output_limit,
                GError **error);

/* Its present state, as a moment. */
Entry *branch_capture(Branch *branch, GError **error);
