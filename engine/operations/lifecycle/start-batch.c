#include "engine/operations/lifecycle/start-batch.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/core/reservation.h"
#include "engine/core/draft.h"
#include "engine/background/memory-move.h"
#include "engine/operations/network/policy.h"
#include "engine/operations/lifecycle/schedule.h"
#include "engine/vm/quarantine.h"
#include "engine/vm/start.h"
#include "snapshot/label.h"

enum {
    /* Starting a VM is part work and part waiting for it. */
    STARTS_PER_CORE = 3
};

typedef struct {
    char *id;
    Turn *turn;
    Vm *vm;
    char *name;
    VmDraft draft;
} Member;

struct Brood {
    Engine *engine;
    const BroodSpec *spec;
    const Launch *launch;
    Policy *policy;
    Task *task;
    Member *members;
    GThreadPool *starters;
    bool committed;
    pthread_mutex_t lock;
    GError *error; /* the first */
};

static const Record__Snapshot *source_snapshot(const BroodSpec *spec)
{
    return entry_kind(spec->source) == KIND_SNAPSHOT ? spec->source->snapshot : NULL;
}

static bool has_failed(Brood *brood)
{
    LOCK_SCOPE(&brood->lock);
    return brood->error != NULL;
}

static bool make_member(Brood *brood, Member *member, GError **error)
{
    const BroodSpec *spec = brood->spec;
    const Record__Snapshot *snapshot = source_snapshot(spec);
    TrailOrigin origin = {snapshot ? snapshot->vm_id : "", snapshot ? snapshot->audit_position : 0};
    VmSpec vm_spec = {member->id, member->name, brood->policy, *origin.vm_id ? &origin : NULL};
    member->vm = engine_add_vm(brood->engine, &vm_spec, error);
    if (!member->vm)
        return false;
    trail_note_lifecycle(member->vm->trail, spec->action, spec->source->name);
    policy_note(member->vm, true);

    /* A guest that boots has no state for `exact` to keep. */
    Greeting greeting = {brood->launch->kernel ? "boot" : spec->event, member->name, NULL};
    return vm_create_disk(member->vm, &spec->content.disk, error) &&
           vm_start(member->vm, brood->launch, &greeting, brood->task, error) &&
           disk_settle(member->vm->disk, error);
}

static void start_member(void *member, void *data)
{
    Brood *brood = data;
    g_autoptr(GError) error = NULL;
    if (has_failed(brood) || make_member(brood, member, &error))
        return;
    LOCK_SCOPE(&brood->lock);
    if (!brood->error)
        brood->error = g_steal_pointer(&error);
}

static bool narrow_members(Brood *brood, Policy *policy, GError **error)
{
    bool loses_secrets = policy_record(policy)->n_secrets < policy_record(brood->policy)->n_secrets;
    policy_unref(brood->policy);
    brood->policy = policy_ref(policy);
    for (size_t i = 0; i < brood->spec->count; i++) {
        vm_set_policy(brood->members[i].vm, policy);
        policy_note(brood->members[i].vm, false);
    }
    for (size_t i = 0; loses_secrets && i < brood->spec->count; i++)
        if (!vm_configure_secrets(brood->members[i].vm, policy, brood->task, error))
            return false;
    return true;
}

/* Takes from the members what was revoked from their source's VM while they started, or while
 * their guests were told of that. */
static bool review_policy(Brood *brood, GError **error)
{
    const BroodSpec *spec = brood->spec;
    for (;;) {
        g_autoptr(Policy) policy = policy_inherit(brood->engine, spec->source, spec->policy, error);
        if (!policy)
            return false;
        const Record__Policy *given = policy_record(brood->policy), *left = policy_record(policy);
        if (left->n_allow == given->n_allow && left->n_secrets == given->n_secrets)
            return true;
        if (!narrow_members(brood, policy, error))
            return false;
    }
}

static GPtrArray *commit_members(Brood *brood, GError **error)
{
    const BroodSpec *spec = brood->spec;
    g_autoptr(GPtrArray) labels = labels_inherit(spec->source, spec->labels);
    g_autofree const Record__Entry **drafts = g_new(const Record__Entry *, spec->count);
    Record__Schedule schedule = schedule_inherit(source_snapshot(spec), spec->schedule);
    int64_t now_us = g_get_real_time();
    for (size_t i = 0; i < spec->count; i++) {
        Member *member = &brood->members[i];
        Record__Entry entry = entry_draft(member->vm->id, member->name, labels);
        entry.created_unix_us = now_us + (int64_t)i; /* so that they list in order */
        entry_draft_inherit_image(&entry, spec->source);
        if (source_snapshot(spec))
            entry.parent = spec->source->id;
        vm_draft_init(&member->draft, &entry);
        vm_draft_set_running(&member->draft, member->vm, brood->launch);
        member->draft.vm.policy = (Record__Policy *)policy_record(brood->policy);
        vm_draft_set_schedule(&member->draft, &schedule, true);
        member->draft.vm.leased = spec->leased;
        drafts[i] = &member->draft.entry;
    }
    return catalog_commit(brood->engine->catalog, drafts, spec->count, NULL, error);
}

/* What befell it while it had no entry went unheard. */
static void admit(const Brood *brood, Vm *vm)
{
    link_note_use(vm->link);
    vm_update_ready(vm);
    if (!vm->ready || vm->disk_stalled)
        engine_attend_vm(brood->engine, vm);
    mover_note_copy(brood->engine->mover, vm, &brood->spec->content.memory,
                    brood->launch->memory->patch->count);
}

static void dismiss(Engine *engine, Vm *vm)
{
    g_autoptr(Trail) trail = trail_ref(vm->trail);
    engine_discard_vm(engine, vm);
    trail_discard(trail);
}

Brood *brood_begin(Engine *engine, const BroodSpec *spec, const Launch *launch, Task *task,
                   GError **error)
{
    Policy *policy = policy_inherit(engine, spec->source, spec->policy, error);
    if (!policy)
        return NULL;
    Brood *brood = g_new(Brood, 1);
    int width = STARTS_PER_CORE * (int)g_get_num_processors();
    *brood = (Brood){
        .engine = engine,
        .spec = spec,
        .launch = launch,
        .policy = policy,
        .task = task,
        .members = g_new0(Member, spec->count),
        .starters = g_thread_pool_new(start_member, brood, width, false, NULL),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    for (size_t i = 0; i < spec->count; i++) {
        Member *member = &brood->members[i];
        member->id = id_generate();
        member->turn = turn_take(engine->turns, member->id, NULL, NULL);
        member->name = claim_name(spec->names, i);
        g_thread_pool_push(brood->starters, member, NULL);
    }
    return brood;
}

GPtrArray *brood_commit(Brood *brood, GError **error)
{
    g_thread_pool_free(g_steal_pointer(&brood->starters), false, true);
    if (brood->error) {
        g_propagate_error(error, g_steal_pointer(&brood->error));
        return NULL;
    }
    if (!fault_check("start.commit", error) || !review_policy(brood, error) ||
        !task_check(brood->task, error) || !engine_check_starts_allowed(brood->engine, error))
        return NULL;
    GPtrArray *entries = commit_members(brood, error);
    if (!entries)
        return NULL;
    brood->committed = true;
    fault_point("start.committed");
    if (((Entry *)entries->pdata[0])->vm->schedule)
        timers_wake(brood->engine->timers);
    return entries;
}

void brood_free(Brood *brood)
{
    if (brood->starters)
        g_thread_pool_free(brood->starters, true, true);
    for (size_t i = 0; i < brood->spec->count; i++) {
        Member *member = &brood->members[i];
        if (brood->committed)
            admit(brood, member->vm);
        else if (member->vm)
            dismiss(brood->engine, member->vm);
        turn_end(member->turn);
        g_free(member->id);
    }
    g_clear_error(&brood->error);
    policy_unref(brood->policy);
    g_free(brood->members);
    g_free(brood);
}

GPtrArray *brood_start(Engine *engine, const BroodSpec *spec, Task *task, GError **error)
{
    if (!quarantine_check_content(engine->platform, &spec->content, error))
        return NULL;
    g_autoptr(Launch) launch =
        launch_prepare(engine->platform, spec->profile, &spec->content, spec->count, task, error);
    g_autoptr(Brood) brood = launch ? brood_begin(engine, spec, launch, task, error) : NULL;
    return brood ? brood_commit(brood, error) : NULL;
}
