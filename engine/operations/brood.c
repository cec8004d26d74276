#include "engine/operations/brood.h"

#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/draft.h"
#include "engine/vm/start.h"
#include "snapshot/label.h"

enum {
    /* Starting a VM is part work and part waiting for it. */
    STARTS_PER_CORE = 3
};

typedef struct {
    Turn *turn;
    Vm *vm;
    char *name;
    VmDraft draft;
} Member;

typedef struct {
    Engine *engine;
    const BroodSpec *spec;
    const Launch *launch;
    Task *task;
    Member *members;
    pthread_mutex_t lock;
    GError *error; /* the first */
} Brood;

static bool has_failed(Brood *brood)
{
    LOCK_SCOPE(&brood->lock);
    return brood->error != NULL;
}

static void start_member(void *member_data, void *brood_data)
{
    Member *member = member_data;
    Brood *brood = brood_data;
    /* A guest that boots has no state for `exact` to keep. */
    const char *event = brood->launch->kernel ? "boot" : brood->spec->event;
    g_autoptr(GError) error = NULL;
    if (has_failed(brood) || (vm_create_disk(member->vm, &brood->spec->content.disk, &error) &&
                              vm_start(member->vm, brood->launch, &(Greeting){event, member->name},
                                       brood->task, &error)))
        return;
    LOCK_SCOPE(&brood->lock);
    if (!brood->error)
        brood->error = g_steal_pointer(&error);
}

static bool start_members(Brood *brood, GError **error)
{
    int width = STARTS_PER_CORE * (int)g_get_num_processors();
    GThreadPool *pool = g_thread_pool_new(start_member, brood, width, false, NULL);
    for (size_t i = 0; i < brood->spec->count; i++)
        g_thread_pool_push(pool, &brood->members[i], NULL);
    g_thread_pool_free(pool, false, true);
    if (!has_failed(brood))
        return task_check(brood->task, error);
    g_propagate_error(error, brood->error);
    return false;
}

static GPtrArray *commit_members(Brood *brood, GError **error)
{
    const BroodSpec *spec = brood->spec;
    g_autoptr(GPtrArray) labels = labels_inherit(spec->source, spec->labels);
    g_autofree const Record__Entry **drafts = g_new(const Record__Entry *, spec->count);
    int64_t now_us = g_get_real_time();
    for (size_t i = 0; i < spec->count; i++) {
        Member *member = &brood->members[i];
        Record__Entry entry = entry_draft(member->vm->id, member->name, labels);
        entry.created_unix_us = now_us + (int64_t)i; /* so that they list in order */
        entry_draft_inherit_image(&entry, spec->source);
        if (entry_kind(spec->source) == KIND_SNAPSHOT)
            entry.parent = spec->source->id;
        vm_draft_init(&member->draft, &entry);
        vm_draft_set_running(&member->draft, member->vm, brood->launch);
        drafts[i] = &member->draft.entry;
    }
    return catalog_commit(brood->engine->catalog, drafts, spec->count, NULL, error);
}

/* What befell it while it had no entry went unheard. */
static void admit(Engine *engine, Vm *vm)
{
    vm_update_ready(vm);
    if (!vm->ready || vm->disk_stalled)
        engine_attend_vm(engine, vm);
}

GPtrArray *brood_start(Engine *engine, const BroodSpec *spec, Task *task, GError **error)
{
    g_autoptr(Launch) launch =
        launch_prepare(engine->platform, spec->profile, &spec->content, spec->count, task, error);
    if (!launch)
        return NULL;

    g_autofree Member *members = g_new0(Member, spec->count);
    for (size_t i = 0; i < spec->count; i++) {
        g_autofree char *id = id_generate();
        members[i].turn = turn_take(engine->turns, id, NULL, NULL);
        members[i].vm = engine_add_vm(engine, id);
        members[i].name = claim_name(spec->names, i);
    }
    Brood brood = {engine, spec, launch, task, members, PTHREAD_MUTEX_INITIALIZER, NULL};
    GPtrArray *entries = start_members(&brood, error) ? commit_members(&brood, error) : NULL;
    for (size_t i = 0; i < spec->count; i++) {
        if (entries)
            admit(engine, members[i].vm);
        else
            engine_discard_vm(engine, members[i].vm);
        turn_end(members[i].turn);
    }
    return entries;
}
