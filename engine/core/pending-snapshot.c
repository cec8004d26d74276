#include "engine/core/pending-snapshot.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/id.h"
#include "engine/vm/quarantine.h"
#include "snapshot/label.h"

PendingSnapshot *pending_snapshot_capture(Engine *engine, Vm *vm, const Record__Entry *source,
                                          const SnapshotOptions *options, GError **error)
{
    g_autoptr(PendingSnapshot) pending = g_new(PendingSnapshot, 1);
    *pending = (PendingSnapshot){.snapshot = RECORD__SNAPSHOT__INIT};
    if (!labels_check(options->labels, error) || !quarantine_check_vm(vm, error))
        return NULL;
    pending->name = catalog_reserve_name(engine_catalog(engine), KIND_SNAPSHOT, options->name,
                                         source->name, error);
    pending->capture = pending->name ? capture_take(vm, source->vm, options->mode, error) : NULL;
    if (!pending->capture)
        return NULL;

    /* In a nested job, the guest may be booting on another machine than its entry has. */
    bool booting = vm->launch && !source->vm->content;
    pending->snapshot.profile =
        booting ? (Record__Profile *)&vm->launch->profile : source->vm->profile;
    pending->snapshot.automatic = options->automatic;
    pending->snapshot.occasion = options->occasion;
    pending->snapshot.pause_us = pending->capture->pause_us;
    pending->snapshot.vm_id = source->id;
    pending->snapshot.vm_name = source->name;
    pending->snapshot.needs_identity = source->vm->needs_identity;
    pending->snapshot.policy = source->vm->policy;
    if (source->vm->schedule)
        pending->snapshot.idle_suspend_ms = source->vm->schedule->idle_suspend_ms;
    pending->snapshot.audit_position = pending->capture->audit_position;

    pending->labels = labels_inherit(source, options->labels);
    pending->entry =
        entry_draft(id_generate(), name_reservation_get(pending->name, 0), pending->labels);
    pending->entry.parent = source->parent;
    entry_draft_inherit_image(&pending->entry, source);
    pending->entry.kind_case = RECORD__ENTRY__KIND_SNAPSHOT;
    pending->entry.snapshot = &pending->snapshot;
    return g_steal_pointer(&pending);
}

bool pending_snapshot_store(PendingSnapshot *pending, GError **error)
{
    if (!capture_store(pending->capture, error))
        return false;
    pending->snapshot.content = content_to_record(&pending->capture->content, &pending->content);
    pending->snapshot.added_bytes = ingest_added_bytes(pending->capture->ingest);
    return true;
}

Entry *pending_snapshot_commit(PendingSnapshot *pending, Job *job, const VmDraft *draft,
                               GError **error)
{
    if (!fault_check("snapshot.commit", error) || !task_check(job->task, error))
        return NULL;
    const Record__Entry *drafts[] = {&pending->entry, &draft->entry};
    g_autoptr(GPtrArray) entries =
        catalog_commit(engine_catalog(job->engine), drafts, 2, pending->capture->ingest, error);
    if (!entries)
        return NULL;
    fault_point("snapshot.committed");
    entry_unref(job->entry);
    job->entry = entry_ref(entries->pdata[1]);
    return entry_ref(entries->pdata[0]);
}

void pending_snapshot_free(PendingSnapshot *pending)
{
    g_clear_pointer(&pending->capture, capture_free);
    g_clear_pointer(&pending->name, name_reservation_free);
    g_clear_pointer(&pending->labels, g_ptr_array_unref);
    g_free(pending->entry.id);
    g_free(pending);
}

Entry *pending_snapshot_finish(PendingSnapshot *pending, Job *job, VmDraft *draft, GError **error)
{
    if (!pending_snapshot_store(pending, error))
        return NULL;
    VmDraft unchanged;
    vm_draft_init(&unchanged, job->entry);
    draft = draft ?: &unchanged;
    draft->entry.parent = pending->entry.id;
    Entry *snapshot = pending_snapshot_commit(pending, job, draft, error);
    if (!snapshot)
        return NULL;
    capture_rebase_disk(pending->capture);
    if (pending->capture->changed)
        vm_count_copied_pages(job->vm, &pending->capture->content.memory,
                              pending->capture->changed_pages);
    trail_note_lifecycle(job->vm->trail, "snapshotted", snapshot->name);
    return snapshot;
}
