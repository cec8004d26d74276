#include "engine/operations/lifecycle/start-batch.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/id.h"
#include "engine/host/workers.h"
#include "engine/operations/lifecycle/schedule.h"
#include "engine/vm/capture.h"
#include "engine/vm/guest.h"
#include "engine/vm/quarantine.h"
#include "snapshot/label.h"

enum {
    /* Starting a VM is part work and part waiting for it. */
    STARTS_PER_CORE = 3
};

typedef struct {
    char *id;
    char *name;
    Lock *lock;
    Vm *vm; /* set by the thread that starts it */
    VmDraft draft;
} Member;

/* While `starters` run, each changes only its own member, and nothing else changes. */
struct StartBatch {
    Engine *engine;
    const StartSpec *spec;
    const Launch *launch;
    Task *task;
    Tree disk;
    char *source_name;
    TrailOrigin origin; /* of their audit records; its id is NULL for an image */
    Policy *policy;
    Member *members;
    Workers *starters;
    bool committed;
};

static const Record__Snapshot *snapshot_of(const Record__Entry *source)
{
    return entry_kind(source) == KIND_SNAPSHOT ? source->snapshot : NULL;
}

static bool start_member(size_t index, void *data, GError **error)
{
    const StartBatch *batch = data;
    Member *member = &batch->members[index];
    const TrailOrigin *origin = batch->origin.vm_id ? &batch->origin : NULL;
    Vm *vm = member->vm = engine_add_vm(
        batch->engine, &(VmSpec){member->id, member->name, batch->policy, origin}, error);
    if (!vm)
        return false;
    trail_note_lifecycle(vm->trail, batch->spec->action, batch->source_name);
    policy_note(vm, true);

    /* A guest that boots has no state for `exact` to keep. */
    const char *event = batch->launch->kernel ? "boot" : batch->spec->event;
    return vm_create_disk(vm, &batch->disk, error) &&
           guest_start(vm, batch->launch, event, member->name, batch->task, error) &&
           disk_wait_durable(vm->disk, error);
}

StartBatch *start_batch_begin(Engine *engine, const StartSpec *spec, const Record__Entry *source,
                              const Tree *disk, const Launch *launch, Task *task, GError **error)
{
    Policy *policy = policy_inherit(engine, source, spec->policy, error);
    if (!policy)
        return NULL;
    StartBatch *batch = g_new(StartBatch, 1);
    *batch = (StartBatch){
        .engine = engine,
        .spec = spec,
        .launch = launch,
        .task = task,
        .disk = *disk,
        .source_name = g_strdup(source->name),
        .policy = policy,
        .members = g_new0(Member, spec->count),
    };
    const Record__Snapshot *snapshot = snapshot_of(source);
    if (snapshot)
        batch->origin =
            (TrailOrigin){g_strdup(text_or_null(snapshot->vm_id)), snapshot->audit_position};
    for (size_t i = 0; i < spec->count; i++) {
        Member *member = &batch->members[i];
        member->id = id_generate();
        member->name = name_reservation_get(spec->names, i);
        member->lock = lock_take(engine_locks(engine), (LockKey){LOCK_VM, member->id}, NULL, NULL);
    }
    size_t thread_count = (size_t)STARTS_PER_CORE * g_get_num_processors();
    batch->starters = workers_start(spec->count, thread_count, start_member, batch);
    return batch;
}

static bool narrow_policy(StartBatch *batch, Policy *policy, GError **error)
{
    bool loses_secrets = policy_record(policy)->n_secrets < policy_record(batch->policy)->n_secrets;
    policy_unref(batch->policy);
    batch->policy = policy_ref(policy);
    for (size_t i = 0; i < batch->spec->count; i++) {
        vm_set_policy(batch->members[i].vm, policy);
        policy_note(batch->members[i].vm, false);
    }
    for (size_t i = 0; loses_secrets && i < batch->spec->count; i++)
        if (!guest_configure_secrets(batch->members[i].vm, policy, batch->task, error))
            return false;
    return true;
}

/* Takes from the members what was revoked from their source's VM while they started, or while
 * their guests were told of that. */
static bool apply_revocations(StartBatch *batch, Entry *source, GError **error)
{
    for (;;) {
        g_autoptr(Policy) policy =
            policy_inherit(batch->engine, source, batch->spec->policy, error);
        if (!policy)
            return false;
        const Record__Policy *given = policy_record(batch->policy), *left = policy_record(policy);
        if (left->n_allow == given->n_allow && left->n_secrets == given->n_secrets)
            return true;
        if (!narrow_policy(batch, policy, error))
            return false;
    }
}

static GPtrArray *commit_members(StartBatch *batch, Entry *source, GError **error)
{
    const StartSpec *spec = batch->spec;
    g_autoptr(GPtrArray) labels = labels_inherit(source, spec->labels);
    g_autofree const Record__Entry **drafts = g_new(const Record__Entry *, spec->count);
    Record__Schedule schedule = schedule_inherit(snapshot_of(source), spec->schedule);
    int64_t now_us = g_get_real_time();
    for (size_t i = 0; i < spec->count; i++) {
        Member *member = &batch->members[i];
        Record__Entry entry = entry_draft(member->id, member->name, labels);
        entry.created_unix_us = now_us + (int64_t)i; /* so that they list in order */
        entry_draft_inherit_image(&entry, source);
        if (snapshot_of(source))
            entry.parent = source->id;
        vm_draft_init(&member->draft, &entry);
        vm_draft_set_running(&member->draft, member->vm, batch->launch);
        member->draft.vm.policy = (Record__Policy *)policy_record(batch->policy);
        vm_draft_set_schedule(&member->draft, &schedule, true);
        member->draft.vm.leased = spec->leased;
        drafts[i] = &member->draft.entry;
    }
    return catalog_commit(engine_catalog(batch->engine), drafts, spec->count, NULL, error);
}

/* No job could deal with the VM's events while it had no entry, so they are repeated. */
static void publish(Vm *vm, Entry *entry)
{
    link_note_use(vm->link);
    vm_follow_record(vm, entry->vm);
    if (vm_state(vm) == VM_EXITED)
        vm_notify(vm, VM_EVENT_EXITED);
    else if (vm_is_stalled(vm))
        vm_notify(vm, VM_EVENT_DISK_STALLED);
}

GPtrArray *start_batch_commit(StartBatch *batch, Entry *source, const Tree *memory, GError **error)
{
    if (!workers_finish(g_steal_pointer(&batch->starters), error) ||
        !fault_check("start.commit", error) || !apply_revocations(batch, source, error) ||
        !task_check(batch->task, error) || !engine_check_starts_allowed(batch->engine, error))
        return NULL;
    GPtrArray *entries = commit_members(batch, source, error);
    if (!entries)
        return NULL;
    batch->committed = true;
    fault_point("start.committed");

    for (size_t i = 0; i < entries->len; i++) {
        publish(batch->members[i].vm, entries->pdata[i]);
        vm_count_copied_pages(batch->members[i].vm, memory, batch->launch->memory->patch->count);
    }
    if (((Entry *)entries->pdata[0])->vm->schedule)
        engine_note_schedule_changed(batch->engine);
    return entries;
}

void start_batch_free(StartBatch *batch)
{
    g_clear_pointer(&batch->starters, workers_abort);
    for (size_t i = 0; i < batch->spec->count; i++) {
        Member *member = &batch->members[i];
        if (member->vm && !batch->committed) {
            g_autoptr(Trail) trail = trail_ref(member->vm->trail);
            engine_discard_vm(batch->engine, member->vm);
            trail_discard(trail);
        }
        lock_release(member->lock);
        g_free(member->id);
    }
    policy_unref(batch->policy);
    g_free((char *)batch->origin.vm_id);
    g_free(batch->source_name);
    g_free(batch->members);
    g_free(batch);
}

GPtrArray *start_batch_run(Engine *engine, const StartSpec *spec, Entry *source,
                           const Record__Profile *profile, const Content *content, Task *task,
                           GError **error)
{
    g_autoptr(EntryPin) pin = entry_pins_add(engine_pins(engine), source, error);
    if (!pin || !quarantine_check_content(engine_home(engine), content, error))
        return NULL;
    g_autoptr(Launch) launch =
        launch_prepare(engine_platform(engine), profile, content, spec->count, task, error);
    g_autoptr(StartBatch) batch =
        launch ? start_batch_begin(engine, spec, source, &content->disk, launch, task, error)
               : NULL;
    return batch ? start_batch_commit(batch, source, &content->memory, error) : NULL;
}
