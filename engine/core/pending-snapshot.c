#include "engine/core/pending-snapshot.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/id.h"
#include "engine/background/memory-move.h"
#include "engine/vm/quarantine.h"
#include "snapshot/label.h"

Shot *shot_begin(Engine *engine, Vm *vm, const Record__Entry *source, const ShotOptions *options,
                 GError **error)
{
    g_autoptr(Shot) shot = g_new(Shot, 1);
    *shot = (Shot){.snapshot = RECORD__SNAPSHOT__INIT};
    if (!labels_check(options->labels, error) || !quarantine_check_vm(vm, error))
        return NULL;
    shot->claim = catalog_claim(engine->catalog, KIND_SNAPSHOT, options->name, source->name, error);
    shot->capture = shot->claim ? capture_take(vm, source->vm, options->mode, error) : NULL;
    if (!shot->capture)
        return NULL;

    /* With a borrowed turn, the guest may be booting on another machine than its entry has. */
    bool booting = vm->starting_profile && !source->vm->content;
    shot->snapshot.profile =
        booting ? (Record__Profile *)vm->starting_profile : source->vm->profile;
    shot->snapshot.automatic = options->automatic;
    shot->snapshot.occasion = options->occasion;
    shot->snapshot.pause_us = shot->capture->pause_us;
    shot->snapshot.vm_id = source->id;
    shot->snapshot.vm_name = source->name;
    shot->snapshot.needs_identity = source->vm->needs_identity;
    shot->snapshot.policy = source->vm->policy;
    if (source->vm->schedule)
        shot->snapshot.idle_suspend_ms = source->vm->schedule->idle_suspend_ms;
    shot->snapshot.audit_position = shot->capture->audit_position;

    shot->labels = labels_inherit(source, options->labels);
    shot->entry = entry_draft(id_generate(), claim_name(shot->claim, 0), shot->labels);
    shot->entry.parent = source->parent;
    entry_draft_inherit_image(&shot->entry, source);
    shot->entry.kind_case = RECORD__ENTRY__KIND_SNAPSHOT;
    shot->entry.snapshot = &shot->snapshot;
    return g_steal_pointer(&shot);
}

static bool shot_store(Shot *shot, GError **error)
{
    if (!capture_store(shot->capture, error))
        return false;
    shot->snapshot.content = content_to_record(&shot->capture->content, &shot->content);
    shot->snapshot.added_bytes = ingest_added_bytes(shot->capture->ingest);
    return true;
}

Shot *shot_take(Engine *engine, Vm *vm, const Record__Entry *source, const ShotOptions *options,
                GError **error)
{
    g_autoptr(Shot) shot = shot_begin(engine, vm, source, options, error);
    return shot && shot_store(shot, error) ? g_steal_pointer(&shot) : NULL;
}

Entry *shot_commit(Shot *shot, Job *job, const VmDraft *draft, GError **error)
{
    if (!fault_check("snapshot.commit", error) || !task_check(job->task, error))
        return NULL;
    const Record__Entry *drafts[] = {&shot->entry, &draft->entry};
    g_autoptr(GPtrArray) entries =
        catalog_commit(job->engine->catalog, drafts, 2, shot->capture->ingest, error);
    if (!entries)
        return NULL;
    fault_point("snapshot.committed");
    entry_unref(job->entry);
    job->entry = entry_ref(entries->pdata[1]);
    return entry_ref(entries->pdata[0]);
}

void shot_free(Shot *shot)
{
    g_clear_pointer(&shot->capture, capture_free);
    g_clear_pointer(&shot->claim, claim_free);
    g_clear_pointer(&shot->labels, g_ptr_array_unref);
    g_free(shot->entry.id);
    g_free(shot);
}

Entry *shot_go_on(Shot *shot, Job *job, VmDraft *draft, GError **error)
{
    draft->entry.parent = shot->entry.id;
    Entry *snapshot = shot_commit(shot, job, draft, error);
    if (!snapshot)
        return NULL;
    capture_rebase_disk(shot->capture);
    if (shot->capture->changed)
        mover_note_copy(job->engine->mover, job->vm, &shot->capture->content.memory,
                        shot->capture->changed->count);
    trail_note_lifecycle(job->vm->trail, "snapshotted", snapshot->name);
    return snapshot;
}

Entry *shot_finish(Shot *shot, Job *job, GError **error)
{
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    return shot_store(shot, error) ? shot_go_on(shot, job, &draft, error) : NULL;
}

static Entry *job_snapshot(Job *job, const ShotOptions *options, GError **error)
{
    g_autoptr(Shot) shot = shot_begin(job->engine, job->vm, job->entry, options, error);
    return shot ? shot_finish(shot, job, error) : NULL;
}

Entry *engine_snapshot(Engine *engine, const char *reference, const char *name, GHashTable *labels,
                       Task *task, GError **error)
{
    g_autoptr(Turn) naming = NULL;
    g_autoptr(Job) job = engine_await_name(engine, KIND_SNAPSHOT, name, &naming, task, error)
                             ? job_borrow(engine, reference, task, error)
                             : NULL;
    if (!job)
        return NULL;
    Entry *snapshot =
        job_snapshot(job, &(ShotOptions){.name = text_or_null(name), .labels = labels}, error);
    if (!snapshot)
        fail_context(error, "cannot snapshot '%s'", job->entry->name);
    return snapshot;
}
