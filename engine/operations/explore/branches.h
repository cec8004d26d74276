/* A branch is a scratch fork in which an attempt and a check run. It has its origin's network
 * policy, and an audit record that outlasts it. Calls block. */
#pragma once

#include "engine/operations/explore/outcome.h"
#include "engine/operations/network/policy.h"

/* How the commands of every branch run. Each goes to `sh -c`. */
typedef struct {
    const char *check;       /* NULL lets the attempt's own status decide */
    const char *score;       /* may be NULL */
    GHashTable *environment; /* may be NULL */
    const char *directory;   /* as in the agent's Start, like the next */
    const char *user;
    uint64_t timeout_ms; /* for all the commands of one branch; 0 is none */
    uint32_t jobs;       /* how many branches run at once; 0 is one for each core */
    PolicyOptions policy;
} BranchOptions;

typedef struct {
    Entry *origin;       /* a snapshot, which may be a scratch one */
    const char *attempt; /* may be NULL */
} BranchSpec;

typedef struct {
    const BranchOptions *rules;
    const char *stem; /* of the forks' names */
    const BranchSpec *specs;
    size_t count;
    size_t keep; /* how many of the best get an `end`, of those that passed or failed */
    bool ends_at_first_pass;
} BranchPlan;

/* The Outcomes, in the order of the specs. Whatever the result, no fork remains. It fails if one
 * cannot be started or kept; what goes wrong inside one is its outcome. */
GPtrArray *branches_run(Engine *engine, const BranchPlan *plan, Task *task, GError **error);

bool branch_rules_check(Engine *engine, const BranchOptions *rules, GError **error);
