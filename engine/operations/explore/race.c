/* Each branch has a thread and a task. The caller's thread is the umpire: it cancels a branch whose
 * time is up, by the host's clock, since a guest may hang; and all of them once the race is over.
 */
#include "engine/operations/explore/race.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/scope.h"
#include "engine/operations/explore/branch.h"
#include "engine/operations/network/policy.h"
#include "snapshot/name.h"

enum {
    UMPIRE_PERIOD_US = 10 * 1000,
    MAX_OUTPUT_BYTES = 64 * 1024,
    /* The whole report is one message. */
    MAX_TOTAL_OUTPUT_BYTES = 2 << 20,
};

typedef struct {
    const Entrant *entrant;
    Outcome *outcome;
    Task *task;
    _Atomic int64_t began_us; /* 0 but while its commands run */
    atomic_bool out_of_time;
} Lane;

typedef struct {
    Engine *engine;
    const RacePlan *plan;
    atomic_size_t unfinished;
    atomic_bool over;

    pthread_mutex_t lock;
    GPtrArray *leaders; /* the best Outcomes so far, in order, up to the plan's `keep` */
    GError *error;      /* the first */
} Race;

bool race_check_rules(Engine *engine, const RaceRules *rules, GError **error)
{
    if (rules->environment && g_hash_table_contains(rules->environment, "TINE_BRANCH"))
        return fail(error, TINE_ERROR_INVALID, "TINE_BRANCH is the engine's to set");
    return policy_check_added(engine, &rules->policy.added, error);
}

static bool would_lead(Race *race, const Outcome *outcome)
{
    LOCK_SCOPE(&race->lock);
    GPtrArray *leaders = race->leaders;
    return leaders->len < race->plan->keep ||
           (leaders->len > 0 && outcome_compare(&outcome, &leaders->pdata[leaders->len - 1]) < 0);
}

static bool keep_if_leading(Race *race, Branch *branch, Outcome *outcome, GError **error)
{
    if (!would_lead(race, outcome))
        return true;
    outcome->end = branch_capture(branch, error);
    if (!outcome->end)
        return false;
    LOCK_SCOPE(&race->lock);
    g_ptr_array_add(race->leaders, outcome);
    g_ptr_array_sort(race->leaders, outcome_compare);
    if (race->leaders->len > race->plan->keep) {
        Outcome *overtaken = g_ptr_array_remove_index(race->leaders, race->leaders->len - 1);
        g_clear_pointer(&overtaken->end, entry_unref);
    }
    return true;
}

/* Whether they ran to their end. */
static bool run_commands(const Race *race, Lane *lane, Branch *branch)
{
    Outcome *outcome = lane->outcome;
    size_t output_limit = MIN(MAX_OUTPUT_BYTES, MAX_TOTAL_OUTPUT_BYTES / race->plan->count);
    g_autoptr(GError) error = NULL;
    lane->began_us = g_get_monotonic_time();
    bool ended = branch_run(branch, lane->entrant->attempt, outcome, output_limit, &error);
    outcome->elapsed_ms = (g_get_monotonic_time() - atomic_exchange(&lane->began_us, 0)) / 1000;
    if (ended)
        return true;
    if (task_check(lane->task, NULL)) {
        outcome->status = OUTCOME_ERROR;
        outcome->detail = g_strdup(error->message);
    } else {
        outcome->status = lane->out_of_time ? OUTCOME_TIMED_OUT : OUTCOME_CANCELLED;
    }
    return false;
}

static bool run_branch(Race *race, Lane *lane, GError **error)
{
    const RacePlan *plan = race->plan;
    g_autofree char *suffix = g_strdup_printf("branch-%u", lane->outcome->number);
    g_autofree char *name = name_join(plan->stem, suffix);
    g_autoptr(Branch) branch =
        branch_start(race->engine, lane->entrant->origin, name, plan->rules, lane->task, error);
    if (!branch)
        return !task_check(lane->task, NULL);
    if (!run_commands(race, lane, branch))
        return true;
    if (plan->ends_at_first_pass && lane->outcome->status == OUTCOME_PASSED)
        race->over = true;
    return fault_check("race.keep", error) && keep_if_leading(race, branch, lane->outcome, error);
}

static void run_lane(void *lane, void *data)
{
    Race *race = data;
    g_autoptr(GError) error = NULL;
    if (!race->over && !run_branch(race, lane, &error)) {
        fail_context(&error, "branch %u", ((Lane *)lane)->outcome->number);
        race->over = true;
        LOCK_SCOPE(&race->lock);
        if (!race->error)
            race->error = g_steal_pointer(&error);
    }
    race->unfinished--;
}

static void umpire(Race *race, Lane *lanes, Task *task)
{
    uint64_t timeout_ms = race->plan->rules->timeout_ms;
    for (; race->unfinished > 0; g_usleep(UMPIRE_PERIOD_US)) {
        if (!task_check(task, NULL))
            race->over = true;
        for (Lane *lane = lanes; lane < lanes + race->plan->count; lane++) {
            int64_t began_us = lane->began_us;
            if (timeout_ms && began_us &&
                (uint64_t)(g_get_monotonic_time() - began_us) / 1000 >= timeout_ms)
                lane->out_of_time = true;
            if (race->over || lane->out_of_time)
                task_cancel(lane->task);
        }
    }
}

GPtrArray *race_run(Engine *engine, const RacePlan *plan, Task *task, GError **error)
{
    if (!driver_start(engine_driver(engine), error))
        return NULL;
    g_autoptr(GPtrArray) outcomes = g_ptr_array_new_with_free_func(outcome_free);
    g_autoptr(GPtrArray) leaders = g_ptr_array_new();
    Race race = {engine, plan, plan->count, false, PTHREAD_MUTEX_INITIALIZER, leaders, NULL};
    size_t jobs = MIN(plan->rules->jobs ?: g_get_num_processors(), plan->count);
    GThreadPool *runners = g_thread_pool_new(run_lane, &race, (int)jobs, false, NULL);
    g_autofree Lane *lanes = g_new(Lane, plan->count);
    for (size_t i = 0; i < plan->count; i++) {
        lanes[i] = (Lane){&plan->entrants[i], outcome_new(i + 1), task_new(NULL, NULL), 0, false};
        g_ptr_array_add(outcomes, lanes[i].outcome);
        g_thread_pool_push(runners, &lanes[i], NULL);
    }
    umpire(&race, lanes, task);
    g_thread_pool_free(runners, false, true);
    for (size_t i = 0; i < plan->count; i++)
        task_free(lanes[i].task);

    if (race.error) {
        g_propagate_error(error, race.error);
        return NULL;
    }
    return task_check(task, error) ? g_steal_pointer(&outcomes) : NULL;
}
