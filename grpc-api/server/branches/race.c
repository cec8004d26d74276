/* Explore and Bisect. */
#include "engine/operations/explore/explore.h"
#include "grpc-api/server/branches/methods.h"
#include "grpc-api/server/resource.h"

enum {
    MAX_COMMAND_CHARACTERS = 1000
};

static void rules_clear(RaceRules *rules)
{
    g_hash_table_unref(rules->environment);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RaceRules, rules_clear)

/* Borrows the strings. */
static RaceRules rules_from_api(const Tine__V1__BranchOptions *given, const char *check)
{
    static const Tine__V1__BranchOptions defaults = TINE__V1__BRANCH_OPTIONS__INIT;
    given = given ?: &defaults;
    RaceRules rules = {
        .check = text_or_null(check),
        .environment = g_hash_table_new(g_str_hash, g_str_equal),
        .directory = given->directory,
        .user = given->user,
        .timeout_ms = given->timeout_ms,
        .jobs = given->jobs,
        .policy = {policy_from_api(given->policy), given->no_network},
    };
    for (size_t i = 0; i < given->n_environment; i++)
        g_hash_table_insert(rules.environment, given->environment[i]->key,
                            given->environment[i]->value);
    return rules;
}

static Tine__V1__BranchStatus status_to_api(const Outcome *outcome)
{
    static const Tine__V1__BranchStatus statuses[] = {
        [OUTCOME_CANCELLED] = TINE__V1__BRANCH_STATUS__BRANCH_STATUS_CANCELLED,
        [OUTCOME_PASSED] = TINE__V1__BRANCH_STATUS__BRANCH_STATUS_PASSED,
        [OUTCOME_FAILED] = TINE__V1__BRANCH_STATUS__BRANCH_STATUS_FAILED,
        [OUTCOME_TIMED_OUT] = TINE__V1__BRANCH_STATUS__BRANCH_STATUS_TIMED_OUT,
        [OUTCOME_ERROR] = TINE__V1__BRANCH_STATUS__BRANCH_STATUS_ERROR,
    };
    return statuses[outcome->status];
}

static ProtobufCBinaryData output_to_api(const Outcome *outcome)
{
    const GByteArray *output = outcome->output;
    return (ProtobufCBinaryData){output->len, g_memdup2(output->data, output->len)};
}

static Tine__V1__Branch *branch_to_api(const Outcome *outcome, const char *command)
{
    Tine__V1__Branch *branch = message_new(&tine__v1__branch__descriptor);
    branch->number = outcome->number;
    branch->command =
        g_utf8_substring(command, 0, MIN(g_utf8_strlen(command, -1), MAX_COMMAND_CHARACTERS));
    branch->status = status_to_api(outcome);
    if (outcome->exit_status >= 0) {
        branch->ended_case = TINE__V1__BRANCH__ENDED_EXIT_STATUS;
        branch->exit_status = outcome->exit_status;
    }
    if (outcome->has_score) {
        branch->scored_case = TINE__V1__BRANCH__SCORED_SCORE;
        branch->score = outcome->score;
    }
    branch->elapsed_ms = outcome->elapsed_ms;
    branch->output = output_to_api(outcome);
    branch->dropped_bytes = outcome->dropped_bytes;
    branch->detail = text_to_api(outcome->detail ?: "");
    branch->snapshot = text_to_api(outcome->end ? outcome->end->name : "");
    return branch;
}

void *explore_answer(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__ExploreRequest *request = message;
    g_auto(RaceRules) rules = rules_from_api(request->options, request->check);
    rules.score = text_or_null(request->score);
    const ExploreOptions options = {
        .source = request->source,
        .attempts = (const char *const *)request->tries,
        .count = request->n_tries,
        .rules = rules,
        .keep = request->keep,
        .first = request->first,
        .promote = request->promote,
    };
    g_autoptr(Exploration) exploration = engine_explore(engine, &options, task, error);
    if (!exploration)
        return NULL;

    Tine__V1__Exploration *response = message_new(&tine__v1__exploration__descriptor);
    response->origin = text_to_api(exploration->origin ? exploration->origin->name : "");
    response->replaced = text_to_api(exploration->replaced ? exploration->replaced->name : "");
    response->promoted = exploration->promoted;
    response->n_branches = exploration->outcomes->len;
    response->branches = g_new(Tine__V1__Branch *, response->n_branches);
    for (size_t i = 0; i < response->n_branches; i++) {
        const Outcome *outcome = exploration->outcomes->pdata[i];
        response->branches[i] = branch_to_api(outcome, request->tries[outcome->number - 1]);
    }
    return response;
}

static Tine__V1__Probe *probe_to_api(const Probe *probe, bool with_output)
{
    if (!probe)
        return NULL;
    Tine__V1__Probe *shown = message_new(&tine__v1__probe__descriptor);
    if (probe->checkpoint) {
        shown->checkpoint = text_to_api(probe->checkpoint->name);
        shown->command = text_to_api(probe->checkpoint->snapshot->command);
    }
    shown->status = status_to_api(probe->outcome);
    shown->elapsed_ms = probe->outcome->elapsed_ms;
    if (with_output)
        shown->output = output_to_api(probe->outcome);
    return shown;
}

void *bisect_answer(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__BisectRequest *request = message;
    g_auto(RaceRules) rules = rules_from_api(request->options, request->check);
    g_autoptr(Bisection) bisection = engine_bisect(engine, request->vm, &rules, task, error);
    if (!bisection)
        return NULL;

    Tine__V1__Bisection *response = message_new(&tine__v1__bisection__descriptor);
    response->first_failure = probe_to_api(bisection->first_failure, true);
    response->last_pass = probe_to_api(bisection->last_pass, true);
    response->checkpoints = bisection->checkpoints;
    response->n_probes = bisection->probes->len;
    response->probes = g_new(Tine__V1__Probe *, response->n_probes);
    for (size_t i = 0; i < response->n_probes; i++)
        response->probes[i] = probe_to_api(&g_array_index(bisection->probes, Probe, i), false);
    return response;
}
