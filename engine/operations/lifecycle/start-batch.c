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
    WarmVm *warm; /* the member of a warm pool that it takes over, or NULL */
    Vm *vm;       /* set by the thread that starts it */
    VmDraft draft;
} Member;

/* While `starters` run, each changes only its own member, and nothing else changes. */
struct StartBatch {
    Engine *engine;
    const StartSpec *spec;
    const Launch *launch; /* NULL if all its members are warm */
    Task *task;
    Tree disk;
    char *source_name;
    TrailOrigin origin; /* of their audit records; its id is NULL for an image */
    Policy *policy;
    Member *members;
    Workers *starters;
    atomic_size_t unready_count;
    bool committed;
};

static const Record__Snapshot *snapshot_of(const Record__Entry *source)
{
    return entry_kind(source) == KIND_SNAPSHOT ? source->snapshot : NULL;
}

static const Launch *launch_of(const StartBatch *batch, const Member *member)
{
    return member->warm ? member->warm->launch : batch->launch;
}

static bool start_guest(const StartBatch *batch, Member *member, GError **error)
{
    Vm *vm = member->vm;
    const Launch *launch = launch_of(batch, member);
    /* A guest that boots has no state for `exact` to keep. */
    const char *event = launch->kernel ? "boot" : batch->spec->event;
    if (!member->warm)
        return vm_create_disk(vm, &batch->disk, error) &&
               guest_start(vm, launch, event, member->name, batch->task, error) &&
               disk_wait_durable(vm->disk, error);
    if (!vm_begin_start_parked(vm, g_steal_pointer(&member->warm->guest), launch, error))
        return false;
    bool ready = guest_make_ready(vm, launch, event, member->name, batch->task, error);
    return vm_finish_start(vm, ready, error);
}

/* A guest that has become ready goes on to wake its programs. While others wait for a core, it is
 * frozen instead, unlike a pause leaving its clock right. */
static void yield_to_others(StartBatch *batch, Member *member)
{
    if (--batch->unready_count >= g_get_num_processors() && !member->warm && batch->launch->devices)
        machine_set_frozen(member->vm->process->machine, true);
}

static void thaw_members(const StartBatch *batch)
{
    for (size_t i = 0; i < batch->spec->count; i++)
        machine_set_frozen(batch->members[i].vm->process->machine, false);
}

static bool start_member(size_t index, void *data, GError **error)
{
    StartBatch *batch = data;
    Member *member = &batch->members[index];
    const TrailOrigin *origin = batch->origin.vm_id ? &batch->origin : NULL;
    Vm *vm = member->vm = engine_add_vm(
        batch->engine, &(VmSpec){member->id, member->name, batch->policy, origin}, error);
    if (!vm)
        return false;
    trail_note_lifecycle(vm->trail, batch->spec->action, batch->source_name);
    policy_note(vm, true);
    if (!start_guest(batch, member, error))
        return false;
    yield_to_others(batch, member);
    return true;
}

static StartBatch *batch_new(Engine *engine, const StartSpec *spec, const Record__Entry *source,
                             const Tree *disk, Task *task, GError **error)
{
    Policy *policy = policy_inherit(engine, source, spec->policy, error);
    if (!policy)
        return NULL;
    StartBatch *batch = g_new(StartBatch, 1);
    *batch = (StartBatch){
        .engine = engine,
        .spec = spec,
        .task = task,
        .disk = *disk,
        .source_name = g_strdup(source->name),
        .policy = policy,
        .members = g_new0(Member, spec->count),
        .unready_count = spec->count,
    };
    const Record__Snapshot *snapshot = snapshot_of(source);
    if (snapshot)
        batch->origin =
            (TrailOrigin){g_strdup(text_or_null(snapshot->vm_id)), snapshot->audit_position};
    return batch;
}

/* Returns how many members are left to be started afresh. */
static size_t take_warm_vms(StartBatch *batch, const char *origin_id)
{
    Engine *engine = batch->engine;
    bool needs_secrets = policy_secret_names(batch->policy)[0] != NULL;
    size_t count = 0;
    while (count < batch->spec->count &&
           (batch->members[count].warm = warm_pools_take(engine_warm_pools(engine), origin_id,
                                                         needs_secrets, engine_driver(engine))))
        count++;
    if (count > 0)
        engine_note_pool_changed(engine);
    return batch->spec->count - count;
}

static void start_members(StartBatch *batch, const Launch *launch)
{
    engine_trim_warm_pools(batch->engine);
    batch->launch = launch;
    for (size_t i = 0; i < batch->spec->count; i++) {
        Member *member = &batch->members[i];
        member->id = member->warm ? g_strdup(member->warm->vm_id) : id_generate();
        member->name = name_reservation_get(batch->spec->names, i);
        member->lock =
            lock_take(engine_locks(batch->engine), (LockKey){LOCK_VM, member->id}, NULL, NULL);
    }
    size_t thread_count = (size_t)STARTS_PER_CORE * g_get_num_processors();
    batch->starters = workers_start(batch->spec->count, thread_count, start_member, batch);
}

StartBatch *start_batch_begin(Engine *engine, const StartSpec *spec, const Record__Entry *source,
                              const Tree *disk, const Launch *launch, Task *task, GError **error)
{
    StartBatch *batch = batch_new(engine, spec, source, disk, task, error);
    if (batch)
        start_members(batch, launch);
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
        vm_draft_set_running(&member->draft, member->vm, launch_of(batch, member));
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
    if (!workers_finish(g_steal_pointer(&batch->starters), error))
        return NULL;
    fault_point("start.ready");
    thaw_members(batch);
    if (!fault_check("start.commit", error) || !apply_revocations(batch, source, error) ||
        !task_check(batch->task, error) || !engine_check_starts_allowed(batch->engine, error))
        return NULL;
    GPtrArray *entries = commit_members(batch, source, error);
    if (!entries)
        return NULL;
    batch->committed = true;
    fault_point("start.committed");

    for (size_t i = 0; i < entries->len; i++) {
        const Member *member = &batch->members[i];
        publish(member->vm, entries->pdata[i]);
        vm_count_copied_pages(member->vm, memory,
                              member->warm ? member->warm->patch_pages
                                           : batch->launch->memory->patch->count);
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
        g_clear_pointer(&member->lock, lock_release);
        g_clear_pointer(&member->warm, warm_vm_free);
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
    g_autoptr(Launch) launch = NULL; /* which must outlive the batch */
    g_autoptr(StartBatch) batch = batch_new(engine, spec, source, &content->disk, task, error);
    if (!batch)
        return NULL;
    /* A warm guest has run on a little, so it is no exact copy. */
    size_t fresh_count =
        content_has_memory(content) && spec->event ? take_warm_vms(batch, source->id) : spec->count;
    if (fresh_count > 0) {
        launch =
            launch_prepare(engine_platform(engine), profile, content, fresh_count, task, error);
        if (!launch)
            return NULL;
    }
    start_members(batch, launch);
    return start_batch_commit(batch, source, &content->memory, error);
}
