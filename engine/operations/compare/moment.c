#include "engine/operations/compare/moment.h"

#include "cow-store/store/records.h"
#include "engine/core/pending-snapshot.h"
#include "engine/vm/start.h"

Entry *moment_capture(Engine *engine, Vm *vm, const Record__Entry *source, GError **error)
{
    Store *store = engine->platform->store;
    g_autoptr(Shot) shot = shot_take(engine, vm, source, &(ShotOptions){0}, error);
    if (!shot || !records_commit(store, NULL, shot->capture->ingest, error))
        return NULL;
    capture_rebase_disk(shot->capture);
    g_autoptr(GBytes) record = entry_serialize(&shot->entry);
    Entry *moment = entry_parse(g_bytes_get_data(record, NULL), g_bytes_get_size(record), error);
    if (moment)
        entry_pin(moment, store);
    return moment;
}

Entry *moment_take(Engine *engine, Entry *source, Task *task, GError **error)
{
    if (entry_kind(source) == KIND_SNAPSHOT)
        return entry_ref(source);
    g_autoptr(Job) job = job_borrow(engine, source->id, task, error);
    return job ? moment_capture(engine, job->vm, job->entry, error) : NULL;
}

Launch *moment_start(Entry *moment, Vm *vm, const char *event, const char *hostname, Task *task,
                     GError **error)
{
    Content content = content_from_record(moment->snapshot->content);
    /* Taking a guest's placeholders away would change its files. */
    content.has_placeholders &= event != NULL;
    g_autoptr(Launch) launch =
        launch_prepare(vm->platform, moment->snapshot->profile, &content, 1, task, error);
    if (!launch || (!vm->disk && !vm_create_disk(vm, &content.disk, error)))
        return NULL;
    vm->notify = vm_give_up_on_stall;
    const Greeting greeting = {.event = event, .hostname = hostname};
    return vm_start(vm, launch, &greeting, task, error) ? g_steal_pointer(&launch) : NULL;
}
