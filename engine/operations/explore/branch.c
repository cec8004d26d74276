#include "engine/operations/explore/branch.h"

#include "cow-store/base/id.h"
#include "engine/core/core.h"
#include "engine/core/draft.h"
#include "engine/core/scratch.h"
#include "engine/link/conversation.h"
#include "engine/operations/network/policy.h"
#include "snapshot/label.h"

#define BRANCH_VARIABLE "TINE_BRANCH"

enum {
    SCORE_TAIL_BYTES = 4096
};

struct Branch {
    Engine *engine;
    Entry *origin;
    char *name;
    const RaceRules *rules;
    Task *task;
    VmReservation *room;
    Vm *vm;
    Record__Profile profile;
    Board board;
    bool started;
};

/* One run of the commands. */
typedef struct {
    const Branch *branch;
    Outcome *outcome;
    size_t output_limit;
    GPtrArray *variables;
} Heat;

Branch *branch_start(Engine *engine, Entry *origin, const char *name, const RaceRules *rules,
                     Task *task, GError **error)
{
    g_autoptr(Branch) branch = g_new(Branch, 1);
    *branch = (Branch){
        .engine = engine, .origin = origin, .name = g_strdup(name), .rules = rules, .task = task};
    const Record__Snapshot *snapshot = origin->snapshot;
    branch->room = engine_reserve_new_vms(engine, 1, error);
    g_autoptr(Policy) policy =
        branch->room ? policy_inherit(engine, origin, &rules->policy, error) : NULL;
    if (!policy)
        return NULL;

    g_autofree char *id = id_generate();
    TrailOrigin trail = {snapshot->vm_id, snapshot->audit_position};
    VmSpec spec = {id, name, policy, *trail.vm_id ? &trail : NULL};
    branch->vm = vm_new(engine_platform(engine), &spec, NULL, NULL, error);
    if (!branch->vm)
        return NULL;
    trail_note_lifecycle(branch->vm->trail, "forked", origin->name);
    policy_note(branch->vm, true);
    g_autoptr(Launch) launch = scratch_vm_start(branch->vm, origin, "fork", name, task, error);
    if (!launch)
        return NULL;

    /* A boot may have chosen another machine than the origin had. */
    branch->profile = launch->profile;
    if (launch->kernel) {
        branch->board = launch->board;
        branch->profile.machine_type = branch->board.machine_type;
        branch->profile.cpu_model = branch->board.cpu_model;
    }
    branch->started = true;
    return g_steal_pointer(&branch);
}

void branch_free(Branch *branch)
{
    if (branch->started) {
        g_autoptr(Trail) trail = trail_ref(branch->vm->trail);
        vm_discard(branch->vm);
        trail_note_lifecycle(trail, "removed", NULL);
    } else if (branch->vm) {
        scratch_vm_free(branch->vm);
    }
    g_clear_pointer(&branch->room, vm_reservation_free);
    g_free(branch->name);
    g_free(branch);
}

Entry *branch_capture(Branch *branch, GError **error)
{
    g_autoptr(GPtrArray) labels = labels_inherit(branch->origin, NULL);
    Record__Entry entry = entry_draft(branch->vm->id, branch->name, labels);
    entry.parent = branch->origin->id;
    entry_draft_inherit_image(&entry, branch->origin);
    VmDraft stand_in;
    vm_draft_init(&stand_in, &entry);
    stand_in.vm.profile = &branch->profile;
    stand_in.vm.disk_id = branch->vm->disk_id;
    /* Nobody can revoke from a branch, and the VM that it came from may go on from this state. */
    const Record__Snapshot *origin = branch->origin->snapshot;
    Record__Policy policy = *policy_record(branch->vm->policy);
    policy.owner_vm_id = (char *)snapshot_policy_owner(origin);
    policy.revision = MAX(policy.revision, origin->policy ? origin->policy->revision : 0);
    stand_in.vm.policy = &policy;
    return scratch_snapshot_capture(branch->engine, branch->vm, &stand_in.entry, error);
}

/* Commands */

static void add_variable(void *key, void *value, void *variables)
{
    Agent__Variable variable = AGENT__VARIABLE__INIT;
    variable.key = key;
    variable.value = value;
    g_ptr_array_add(variables, g_memdup2(&variable, sizeof variable));
}

static void take_output(const Heat *heat, const Agent__Output *output, GString *stdout_tail)
{
    outcome_add_output(heat->outcome, output->data.data, output->data.len, heat->output_limit);
    if (!stdout_tail || output->stderr)
        return;
    g_string_append_len(stdout_tail, (const char *)output->data.data, (gssize)output->data.len);
    if (stdout_tail->len > SCORE_TAIL_BYTES)
        g_string_erase(stdout_tail, 0, (gssize)(stdout_tail->len - SCORE_TAIL_BYTES));
}

/* `stdout_tail` may be NULL. */
static bool run_script(const Heat *heat, const char *script, int *status, GString *stdout_tail,
                       GError **error)
{
    const Branch *branch = heat->branch;
    Agent__Start start = AGENT__START__INIT;
    start.command = (char *[]){"sh", "-c", (char *)script};
    start.n_command = 3;
    start.environment = (Agent__Variable **)heat->variables->pdata;
    start.n_environment = heat->variables->len;
    start.directory = (char *)branch->rules->directory;
    start.user = (char *)branch->rules->user;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_EXEC;
    request.exec = &start;
    g_autoptr(Conversation) exec = conversation_open(
        branch->vm->link, &request, &agent__process_event__descriptor, branch->task, error);
    const Agent__ProcessEvent *event;
    while (exec && conversation_receive(exec, (const void **)&event, error)) {
        if (!event)
            return fail(error, TINE_ERROR_FAILED, "the VM's agent did not say how it ended");
        if (event->event_case == AGENT__PROCESS_EVENT__EVENT_OUTPUT)
            take_output(heat, event->output, stdout_tail);
        if (event->event_case == AGENT__PROCESS_EVENT__EVENT_EXIT) {
            *status = event->exit->status;
            /* To hang up before the end would kill what the script left running. */
            return conversation_finish(exec, error);
        }
    }
    return false;
}

static bool run_score(const Heat *heat, const char *script, GError **error)
{
    g_autoptr(GString) printed = g_string_new(NULL);
    int status = 0;
    if (!run_script(heat, script, &status, printed, error))
        return false;
    if (status != 0)
        heat->outcome->detail = g_strdup_printf("the score's command exited with %d", status);
    else if (!outcome_read_score(heat->outcome, printed->str, printed->len))
        heat->outcome->detail = g_strdup("the score's last line is not a number");
    return true;
}

bool branch_run(Branch *branch, const char *attempt, Outcome *outcome, size_t output_limit,
                GError **error)
{
    const RaceRules *rules = branch->rules;
    g_autoptr(GPtrArray) variables = g_ptr_array_new_with_free_func(g_free);
    if (rules->environment)
        g_hash_table_foreach(rules->environment, add_variable, variables);
    g_autofree char *number = g_strdup_printf("%u", outcome->number);
    if (attempt)
        add_variable(BRANCH_VARIABLE, number, variables);

    const Heat heat = {branch, outcome, output_limit, variables};
    if (attempt && !run_script(&heat, attempt, &outcome->exit_status, NULL, error))
        return false;
    int verdict = outcome->exit_status;
    if (rules->check && !run_script(&heat, rules->check, &verdict, NULL, error))
        return false;
    outcome->status = verdict == 0 ? OUTCOME_PASSED : OUTCOME_FAILED;
    return !rules->score || run_score(&heat, rules->score, error);
}
