/* Each branch runs on a worker thread, with a task of its own. The caller's thread cancels a branch
 * whose time is up, by the host's clock, since a guest may hang. All the branches are cancelled
 * together if the caller gives up, if one cannot be started or kept, or, where the plan says so, at
 * the first pass. */
#include "engine/operations/explore/branches.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/scope.h"
#include "engine/core/draft.h"
#include "engine/core/scratch.h"
#include "engine/host/workers.h"
#include "snapshot/label.h"
#include "snapshot/name.h"

enum {
    SCORE_TAIL_BYTES = 4096,
    MAX_OUTPUT_BYTES = 64 * 1024,
    /* The whole report is one message. */
    MAX_TOTAL_OUTPUT_BYTES = 2 << 20,
};

#define BRANCH_VARIABLE "TINE_BRANCH"

typedef struct Batch Batch;

typedef struct {
    Batch *batch;
    const BranchSpec *spec;
    Outcome *outcome;
    Task *task; /* a child of the batch's */

    /* Under the batch's mutex. */
    int64_t deadline_us; /* TIME_NEVER unless its commands are running against a timeout */
    bool timed_out;
} Branch;

struct Batch {
    Engine *engine;
    const BranchPlan *plan;
    Task *task; /* cancelling it ends every branch */
    Branch *branches;

    pthread_mutex_t mutex;
    Condition changed; /* a deadline, or the count below */
    size_t unfinished;
    GPtrArray *best; /* the best Outcomes so far, in order, up to the plan's `keep` */
};

/* A branch's VM. Only that branch's thread uses it. */
typedef struct {
    VmReservation *reservation;
    char *name;
    Vm *vm;
    bool started;
    Record__Profile profile;
} Fork;

static void fork_clear(Fork *fork)
{
    if (fork->started) {
        g_autoptr(Trail) trail = trail_ref(fork->vm->trail);
        vm_discard(fork->vm);
        trail_note_lifecycle(trail, "removed", NULL);
    } else if (fork->vm) {
        scratch_vm_free(fork->vm);
    }
    g_clear_pointer(&fork->reservation, vm_reservation_free);
    g_free(fork->name);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fork, fork_clear)

static bool fork_start(Fork *fork, const Branch *branch, GError **error)
{
    Engine *engine = branch->batch->engine;
    const BranchPlan *plan = branch->batch->plan;
    Entry *origin = branch->spec->origin;
    g_autofree char *suffix = g_strdup_printf("branch-%u", branch->outcome->number);
    fork->name = name_join(plan->stem, suffix);
    fork->reservation = engine_reserve_new_vms(engine, 1, error);
    g_autoptr(Policy) policy =
        fork->reservation ? policy_inherit(engine, origin, &plan->rules->policy, error) : NULL;
    fork->vm = policy ? scratch_vm_new_fork(engine, origin, origin->name, fork->name, policy, error)
                      : NULL;
    if (!fork->vm)
        return false;
    policy_note(fork->vm, true);
    engine_trim_warm_pools(engine);
    g_autoptr(Launch) launch =
        scratch_vm_start(fork->vm, origin, "fork", fork->name, branch->task, error);
    if (!launch)
        return false;

    /* A boot may have chosen another machine than the origin had. */
    fork->profile = launch->profile;
    fork->started = true;
    return true;
}

static Entry *fork_capture(Fork *fork, Engine *engine, Entry *origin, GError **error)
{
    g_autoptr(GPtrArray) labels = labels_inherit(origin, NULL);
    Record__Entry entry = entry_draft(fork->vm->id, fork->name, labels);
    entry.parent = origin->id;
    entry_draft_inherit_image(&entry, origin);
    VmDraft draft;
    vm_draft_init(&draft, &entry);
    draft.vm.profile = &fork->profile;
    draft.vm.disk_id = fork->vm->disk_id;
    /* Nobody can revoke from a branch, and the VM that it came from may go on from this state. So
     * that VM stays the owner of the policy. */
    const Record__Snapshot *snapshot = origin->snapshot;
    Record__Policy policy = *policy_record(fork->vm->policy);
    policy.owner_vm_id = (char *)snapshot_policy_owner(snapshot);
    policy.revision = MAX(policy.revision, snapshot->policy ? snapshot->policy->revision : 0);
    draft.vm.policy = &policy;
    return scratch_snapshot_capture(engine, fork->vm, &draft.entry, error);
}

/* Commands */

static void add_variable(void *key, void *value, void *variables)
{
    Agent__Variable variable = AGENT__VARIABLE__INIT;
    variable.key = key;
    variable.value = value;
    g_ptr_array_add(variables, g_memdup2(&variable, sizeof variable));
}

static void take_output(const Branch *branch, const Agent__Output *output, GString *stdout_tail)
{
    size_t limit = MIN(MAX_OUTPUT_BYTES, MAX_TOTAL_OUTPUT_BYTES / branch->batch->plan->count);
    outcome_add_output(branch->outcome, output->data.data, output->data.len, limit);
    if (!stdout_tail || output->stderr)
        return;
    g_string_append_len(stdout_tail, (const char *)output->data.data, (gssize)output->data.len);
    if (stdout_tail->len > SCORE_TAIL_BYTES)
        g_string_erase(stdout_tail, 0, (gssize)(stdout_tail->len - SCORE_TAIL_BYTES));
}

/* `stdout_tail` may be NULL. */
static bool run_script(const Branch *branch, Vm *vm, const char *script, int *status,
                       GString *stdout_tail, GError **error)
{
    const BranchOptions *rules = branch->batch->plan->rules;
    g_autoptr(GPtrArray) variables = g_ptr_array_new_with_free_func(g_free);
    if (rules->environment)
        g_hash_table_foreach(rules->environment, add_variable, variables);
    g_autofree char *number = g_strdup_printf("%u", branch->outcome->number);
    if (branch->spec->attempt)
        add_variable(BRANCH_VARIABLE, number, variables);

    Agent__Start start = AGENT__START__INIT;
    start.command = (char *[]){"sh", "-c", (char *)script};
    start.n_command = 3;
    start.environment = (Agent__Variable **)variables->pdata;
    start.n_environment = variables->len;
    start.directory = (char *)rules->directory;
    start.user = (char *)rules->user;
    g_autoptr(BlockingStream) exec = scratch_vm_exec(vm, &start, branch->task, error);
    const Agent__ProcessEvent *event;
    while (exec && blocking_stream_receive(exec, (const void **)&event, error)) {
        if (!event)
            return fail(error, TINE_ERROR_FAILED, "the VM's agent did not say how it ended");
        if (event->event_case == AGENT__PROCESS_EVENT__EVENT_OUTPUT)
            take_output(branch, event->output, stdout_tail);
        if (event->event_case == AGENT__PROCESS_EVENT__EVENT_EXIT) {
            *status = event->exit->status;
            /* To hang up before the end would kill what the script left running. */
            return blocking_stream_finish(exec, error);
        }
    }
    return false;
}

static bool run_score(const Branch *branch, Vm *vm, const char *script, GError **error)
{
    g_autoptr(GString) printed = g_string_new(NULL);
    int status = 0;
    if (!run_script(branch, vm, script, &status, printed, error))
        return false;
    if (status != 0)
        branch->outcome->detail = g_strdup_printf("the score's command exited with %d", status);
    else if (!outcome_read_score(branch->outcome, printed->str, printed->len))
        branch->outcome->detail = g_strdup("the score's last line is not a number");
    return true;
}

static bool run_commands(const Branch *branch, Vm *vm, GError **error)
{
    const BranchOptions *rules = branch->batch->plan->rules;
    const char *attempt = branch->spec->attempt;
    Outcome *outcome = branch->outcome;
    if (attempt && !run_script(branch, vm, attempt, &outcome->exit_status, NULL, error))
        return false;
    int status = outcome->exit_status;
    if (rules->check && !run_script(branch, vm, rules->check, &status, NULL, error))
        return false;
    outcome->status = status == 0 ? OUTCOME_PASSED : OUTCOME_FAILED;
    return !rules->score || run_score(branch, vm, rules->score, error);
}

/* Returns whether the previous deadline was missed. A `timeout_ms` of 0 sets none. */
static bool set_deadline(Branch *branch, uint64_t timeout_ms)
{
    LOCK_SCOPE(&branch->batch->mutex);
    bool has_deadline = timeout_ms > 0 && timeout_ms < TIME_NEVER / 2000;
    branch->deadline_us =
        has_deadline ? g_get_monotonic_time() + (int64_t)timeout_ms * 1000 : TIME_NEVER;
    condition_broadcast(&branch->batch->changed);
    return branch->timed_out;
}

/* Fills in the outcome, and returns whether the commands ran to their end. */
static bool run_with_timeout(Branch *branch, Vm *vm)
{
    Outcome *outcome = branch->outcome;
    g_autoptr(GError) error = NULL;
    int64_t began_us = g_get_monotonic_time();
    set_deadline(branch, branch->batch->plan->rules->timeout_ms);
    bool ended = run_commands(branch, vm, &error);
    bool timed_out = set_deadline(branch, 0);
    outcome->elapsed_ms = (g_get_monotonic_time() - began_us) / 1000;
    if (ended)
        return true;
    if (task_check(branch->task, NULL)) {
        outcome->status = OUTCOME_ERROR;
        outcome->detail = g_strdup(error->message);
    } else {
        outcome->status = timed_out ? OUTCOME_TIMED_OUT : OUTCOME_CANCELLED;
    }
    return false;
}

/* The batch */

static bool is_among_best(Batch *batch, const Outcome *outcome)
{
    LOCK_SCOPE(&batch->mutex);
    GPtrArray *best = batch->best;
    return best->len < batch->plan->keep ||
           (best->len > 0 && outcome_compare(&outcome, &best->pdata[best->len - 1]) < 0);
}

static bool keep_if_among_best(const Branch *branch, Fork *fork, GError **error)
{
    Batch *batch = branch->batch;
    if (!is_among_best(batch, branch->outcome))
        return true;
    branch->outcome->end = fork_capture(fork, batch->engine, branch->spec->origin, error);
    if (!branch->outcome->end)
        return false;
    LOCK_SCOPE(&batch->mutex);
    g_ptr_array_add(batch->best, branch->outcome);
    g_ptr_array_sort(batch->best, outcome_compare);
    if (batch->best->len > batch->plan->keep) {
        Outcome *worst = g_ptr_array_remove_index(batch->best, batch->best->len - 1);
        g_clear_pointer(&worst->end, entry_unref);
    }
    return true;
}

/* Being cancelled is no failure: the outcome says so. */
static bool run_branch(Branch *branch, GError **error)
{
    g_auto(Fork) fork = {0};
    if (!task_check(branch->task, NULL))
        return true;
    if (!fork_start(&fork, branch, error))
        return !task_check(branch->task, NULL);
    if (!run_with_timeout(branch, fork.vm))
        return true;
    if (branch->batch->plan->ends_at_first_pass && branch->outcome->status == OUTCOME_PASSED)
        task_cancel(branch->batch->task);
    return fault_check("branch.keep", error) && keep_if_among_best(branch, &fork, error);
}

static bool work(size_t index, void *data, GError **error)
{
    Batch *batch = data;
    Branch *branch = &batch->branches[index];
    bool succeeded =
        run_branch(branch, error) || fail_context(error, "branch %u", branch->outcome->number);
    if (!succeeded)
        task_cancel(batch->task);
    LOCK_SCOPE(&batch->mutex);
    batch->unfinished--;
    condition_broadcast(&batch->changed);
    return succeeded;
}

/* Returns once every branch has finished or been told to, and so may yet be running. */
static void enforce_deadlines(Batch *batch)
{
    LOCK_SCOPE(&batch->mutex);
    while (batch->unfinished > 0 && task_check(batch->task, NULL)) {
        int64_t now_us = g_get_monotonic_time(), next_us = TIME_NEVER;
        for (size_t i = 0; i < batch->plan->count; i++) {
            Branch *branch = &batch->branches[i];
            if (branch->deadline_us > now_us) {
                next_us = MIN(next_us, branch->deadline_us);
            } else if (!branch->timed_out) {
                branch->timed_out = true;
                task_cancel(branch->task);
            }
        }
        condition_wait(&batch->changed, &batch->mutex, batch->task, next_us);
    }
}

GPtrArray *branches_run(Engine *engine, const BranchPlan *plan, Task *task, GError **error)
{
    if (!driver_start(engine_driver(engine), error))
        return NULL;
    g_autoptr(GPtrArray) outcomes = g_ptr_array_new_with_free_func(outcome_free);
    g_autoptr(GPtrArray) best = g_ptr_array_new();
    g_autoptr(Task) batch_task = task_new_child(task, NULL, NULL);
    g_autofree Branch *branches = g_new(Branch, plan->count);
    Batch batch = {engine,
                   plan,
                   batch_task,
                   branches,
                   PTHREAD_MUTEX_INITIALIZER,
                   .unfinished = plan->count,
                   .best = best};
    for (size_t i = 0; i < plan->count; i++) {
        branches[i] = (Branch){&batch, &plan->specs[i], outcome_new(i + 1),
                               task_new_child(batch_task, NULL, NULL), .deadline_us = TIME_NEVER};
        g_ptr_array_add(outcomes, branches[i].outcome);
    }

    size_t jobs = MIN(plan->rules->jobs ?: g_get_num_processors(), plan->count);
    Workers *workers = workers_start(plan->count, jobs, work, &batch);
    enforce_deadlines(&batch);
    bool succeeded = workers_finish(workers, error) && task_check(task, error);
    for (size_t i = 0; i < plan->count; i++)
        task_free(branches[i].task);
    return succeeded ? g_steal_pointer(&outcomes) : NULL;
}

bool branch_rules_check(Engine *engine, const BranchOptions *rules, GError **error)
{
    if (rules->environment && g_hash_table_contains(rules->environment, BRANCH_VARIABLE))
        return fail(error, TINE_ERROR_INVALID, BRANCH_VARIABLE " is the engine's to set");
    return policy_check_added(engine, &rules->policy.added, error);
}
