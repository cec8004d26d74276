/* Branches, run side by side. Blocks. */
#pragma once

#include "engine/core/core.h"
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
} RaceRules;

typedef struct {
    Entry *origin;       /* a moment */
    const char *attempt; /* may be NULL */
} Entrant;

typedef struct {
    const RaceRules *rules;
    const char *stem; /* of the forks' names */
    const Entrant *entrants;
    size_t count;
    size_t keep; /* how many of the best get an `end`, of those that passed or failed */
    bool ends_at_first_pass;
} RacePlan;

/* The Outcomes, in the entrants' order. Whatever the result, no fork remains. It fails if one
 * cannot be started or kept; what goes wrong inside one is its outcome. */
GPtrArray *race_run(Engine *engine, const RacePlan *plan, Task *task, GError **error);

bool race_check_rules(Engine *engine, const RaceRules *rules, GError **error);
