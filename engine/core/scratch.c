#include "engine/core/scratch.h"

#include "cow-store/base/id.h"
#include "cow-store/store/records.h"
#include "engine/core/pending-snapshot.h"

ScratchVm *scratch_vm_new(Engine *engine, const Tree *tree, GError **error)
{
    g_autofree char *id = id_generate();
    g_autoptr(Policy) closed = policy_new(NULL, NULL, NULL, NULL);
    g_autoptr(ScratchVm) vm =
        vm_new(engine_platform(engine), &(VmSpec){id, "scratch", closed, NULL}, NULL, NULL, error);
    return vm && vm_create_disk(vm, tree, error) ? g_steal_pointer(&vm) : NULL;
}

void scratch_vm_free(ScratchVm *vm)
{
    g_autoptr(Trail) trail = trail_ref(vm->trail);
    vm_discard(vm);
    trail_discard(trail);
}

void scratch_vm_fail_on_stall(Vm *vm, VmEvent event, void *data)
{
    if (event == VM_EVENT_DISK_STALLED)
        link_detach(vm->link, vm_pause_reason(vm));
}

Launch *scratch_vm_start(ScratchVm *vm, Entry *snapshot, const char *event, const char *hostname,
                         Task *task, GError **error)
{
    Content content = content_from_record(snapshot->snapshot->content);
    /* Taking a guest's placeholders away would change its files. */
    content.has_placeholders &= event != NULL;
    g_autoptr(Launch) launch =
        launch_prepare(vm->platform, snapshot->snapshot->profile, &content, 1, task, error);
    if (!launch || (!vm->disk && !vm_create_disk(vm, &content.disk, error)))
        return NULL;
    vm->notify = scratch_vm_fail_on_stall;
    return guest_start(vm, launch, event, hostname, task, error) ? g_steal_pointer(&launch) : NULL;
}

Entry *scratch_snapshot_capture(Engine *engine, Vm *vm, const Record__Entry *source, GError **error)
{
    g_autoptr(PendingSnapshot) pending =
        pending_snapshot_capture(engine, vm, source, &(SnapshotOptions){0}, error);
    if (!pending || !pending_snapshot_store(pending, error) ||
        !records_commit(engine_store(engine), NULL, pending->capture->ingest, error))
        return NULL;
    capture_rebase_disk(pending->capture);
    g_autoptr(GBytes) record = entry_serialize(&pending->entry);
    Entry *snapshot = entry_parse(g_bytes_get_data(record, NULL), g_bytes_get_size(record), error);
    if (snapshot)
        entry_pin(snapshot, engine_store(engine));
    return snapshot;
}

Entry *scratch_snapshot_take(Engine *engine, Entry *source, Task *task, GError **error)
{
    if (entry_kind(source) == KIND_SNAPSHOT)
        return entry_ref(source);
    g_autoptr(Job) job = job_begin(engine, source->id, JOB_HOST_ONLY, task, error);
    return job ? scratch_snapshot_capture(engine, job->vm, job->entry, error) : NULL;
}
