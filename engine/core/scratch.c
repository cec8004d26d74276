#include "engine/core/scratch.h"

#include "cow-store/base/file.h"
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

ScratchVm *scratch_vm_new_fork(Engine *engine, Entry *snapshot, const char *parent_name,
                               const char *name, Policy *policy, GError **error)
{
    g_autofree char *id = id_generate();
    TrailOrigin origin = {snapshot->snapshot->vm_id, snapshot->snapshot->audit_position};
    VmSpec spec = {id, name, policy, *origin.vm_id ? &origin : NULL};
    ScratchVm *vm = vm_new(engine_platform(engine), &spec, NULL, NULL, error);
    if (vm)
        trail_note_lifecycle(vm->trail, "forked", parent_name);
    return vm;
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

ScratchVm *scratch_vm_boot(Engine *engine, const Record__Profile *profile, const Tree *disk,
                           const char *event, Launch **launch, Task *task, GError **error)
{
    *launch = launch_prepare(engine_platform(engine), profile, NULL, 1, task, error);
    g_autoptr(ScratchVm) vm = *launch ? scratch_vm_new(engine, disk, error) : NULL;
    if (!vm)
        return NULL;
    vm->notify = scratch_vm_fail_on_stall;
    return guest_start(vm, *launch, event, NULL, task, error) ? g_steal_pointer(&vm) : NULL;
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

BlockingStream *scratch_vm_exec(ScratchVm *vm, Agent__Start *start, Task *task, GError **error)
{
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_EXEC;
    request.exec = start;
    return blocking_stream_open(vm->link, &request, &agent__process_event__descriptor, task, error);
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

ScratchFolder *scratch_folder_new(Engine *engine, GError **error)
{
    g_autofree char *id = id_generate();
    g_autoptr(ScratchFolder) folder = home_path(engine_home(engine), HOME_SCRATCH, id);
    return directory_make(folder, 0700, error) ? g_steal_pointer(&folder) : NULL;
}

void scratch_folder_free(ScratchFolder *folder)
{
    path_remove(folder, NULL);
    g_free(folder);
}
