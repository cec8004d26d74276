/* tine.v1.Vms */
#include "engine/operations/storage/upkeep.h"
#include "grpc-api/server/console-call.h"
#include "grpc-api/server/resource.h"

/* These two take over what the engine returned, which is NULL after a failure. */
static void *vm_answer(Entry *returned)
{
    g_autoptr(Entry) entry = returned;
    return entry ? vm_to_api(entry) : NULL;
}

static void *resource_answer(Entry *returned)
{
    g_autoptr(Entry) entry = returned;
    return entry ? resource_to_api(entry) : NULL;
}

static Tine__V1__Vm *create_vm(Engine *engine, const Tine__V1__CreateRequest *request, bool leased,
                               Task *task, GError **error)
{
    g_autoptr(GHashTable) labels = labels_from_api(request);
    CreateOptions options = {
        .source = request->source,
        .name = request->name,
        .memory_bytes = request->memory_bytes,
        .cpus = request->cpus,
        .disk_bytes = request->disk_bytes,
        .cpu_model = request->cpu_model,
        .cold = request->cold,
        .labels = labels,
        .policy = {policy_from_api(request->policy), request->no_network},
        .schedule = {schedule_from_api(request->schedule), request->no_idle_suspend},
        .leased = leased,
    };
    if (!accelerator_from_api(request->accelerator, &options.accelerator, error))
        return NULL;
    return vm_answer(engine_create(engine, &options, task, error));
}

static void *create(Engine *engine, const void *request, Task *task, GError **error)
{
    return create_vm(engine, request, false, task, error);
}

/* Takes over `vm`, which is NULL after a failure. */
static Tine__V1__CreateEvent *create_event_new(Tine__V1__Vm *vm)
{
    if (!vm)
        return NULL;
    Tine__V1__CreateEvent *event = message_new(&tine__v1__create_event__descriptor);
    event->event_case = TINE__V1__CREATE_EVENT__EVENT_VM;
    event->vm = vm;
    return event;
}

static void *create_as_event(Engine *engine, const void *request, Task *task, GError **error)
{
    return create_event_new(create(engine, request, task, error));
}

static bool lease(Engine *engine, const void *request, Errand *errand, Task *task, GError **error)
{
    Tine__V1__CreateEvent *event = create_event_new(create_vm(engine, request, true, task, error));
    if (!event)
        return false;
    if (errand_send(errand, &event->base, error))
        errand_await_cancel(errand, error);

    g_autoptr(GError) failure = NULL;
    g_autoptr(Entry) removed = engine_remove(engine, event->vm->id, true, NULL, &failure);
    if (!removed && failure->code != TINE_ERROR_NOT_FOUND)
        g_warning("%s", failure->message);
    message_free(&event->base);
    return false;
}

static void create_report(Call *call, const char *step, uint64_t done, uint64_t total)
{
    progress_send(call, &tine__v1__create_event__descriptor, step, done, total);
}

static void *take_snapshot(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__TakeSnapshotRequest *request = message;
    g_autoptr(GHashTable) labels = labels_from_api(request);
    g_autoptr(Entry) entry =
        engine_snapshot(engine, request->vm, request->name, labels, task, error);
    return entry ? snapshot_to_api(entry) : NULL;
}

static void *suspend(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__SuspendRequest *request = message;
    return vm_answer(engine_suspend(engine, request->vm, task, error));
}

static void *resume(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__ResumeRequest *request = message;
    return vm_answer(engine_resume(engine, request->vm, request->cold, task, error));
}

static void *stop(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__StopRequest *request = message;
    return vm_answer(engine_stop(engine, request->vm, request->force, task, error));
}

static void *fork_vms(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__ForkRequest *request = message;
    g_autoptr(GHashTable) labels = labels_from_api(request);
    const ForkOptions options = {
        .source = request->source,
        .count = request->count,
        .name = request->name,
        .prefix = request->prefix,
        .exact = request->exact,
        .labels = labels,
        .policy = {policy_from_api(request->policy), request->no_network},
        .schedule = {schedule_from_api(request->schedule), request->no_idle_suspend},
    };
    g_autoptr(Entry) snapshot = NULL;
    g_autoptr(GPtrArray) forks = engine_fork(engine, &options, &snapshot, task, error);
    if (!forks)
        return NULL;

    Tine__V1__ForkResponse *response = message_new(&tine__v1__fork_response__descriptor);
    response->snapshot = snapshot_to_api(snapshot);
    response->n_vms = forks->len;
    response->vms = g_new(Tine__V1__Vm *, forks->len);
    for (unsigned i = 0; i < forks->len; i++)
        response->vms[i] = vm_to_api(forks->pdata[i]);
    return response;
}

static void *rollback(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__RollbackRequest *request = message;
    return vm_answer(
        engine_rollback(engine, request->vm, request->snapshot, request->discard, task, error));
}

static void *checkpoint(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__CheckpointRequest *request = message;
    g_autoptr(Entry) entry = engine_checkpoint(engine, request->vm, request->command, task, error);
    return entry ? snapshot_to_api(entry) : NULL;
}

static void *undo(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__UndoRequest *request = message;
    return vm_answer(engine_undo(engine, request->vm, task, error));
}

/* A repeated field as an array that ends with NULL, and borrows the strings. */
static const char **texts_terminate(char *const *texts, size_t count)
{
    const char **array = g_new0(const char *, count + 1);
    for (size_t i = 0; i < count; i++)
        array[i] = texts[i];
    return array;
}

static void *change_policy(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__ChangePolicyRequest *request = message;
    g_autofree const char **revoke = texts_terminate(request->revoke, request->n_revoke);
    Record__Policy added = policy_from_api(request->add);
    return vm_answer(engine_change_policy(engine, request->vm, revoke, &added, task, error));
}

static void *change_schedule(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__ChangeScheduleRequest *request = message;
    g_autofree const char **clear = texts_terminate(request->clear, request->n_clear);
    Record__Schedule set = schedule_from_api(request->set);
    return vm_answer(engine_change_schedule(engine, request->vm, clear, &set, task, error));
}

/* No entry has this, as a full disk could not record it. */
static void add_pause_reason(Engine *engine, Tine__V1__Vm *vm)
{
    const char *reason = engine_pause_reason(engine, vm->id);
    if (reason)
        vm->pause_reason = text_to_api(reason);
}

static void *list(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__ListRequest *request = message;
    Kind kinds;
    if (!kinds_from_api(request->kinds, request->n_kinds, &kinds, error))
        return NULL;
    g_autoptr(GHashTable) labels = labels_from_api(request);
    g_autoptr(GPtrArray) entries = engine_list(engine, kinds, labels);
    Tine__V1__ListResponse *listing = list_to_api(entries, request->build_steps);
    for (size_t i = 0; i < listing->n_vms; i++)
        add_pause_reason(engine, listing->vms[i]);
    return listing;
}

static void *inspect(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__InspectRequest *request = message;
    Tine__V1__Resource *found = resource_answer(engine_inspect(engine, request->reference, error));
    if (found && found->kind_case == TINE__V1__RESOURCE__KIND_VM)
        add_pause_reason(engine, found->vm);
    return found;
}

static void *remove_resource(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__RemoveRequest *request = message;
    if (engine_record_is_damaged(engine, request->reference))
        return engine_remove_damaged_record(engine, request->reference, error)
                   ? message_new(&tine__v1__resource__descriptor)
                   : NULL;
    return resource_answer(engine_remove(engine, request->reference, request->force, task, error));
}

const Method vms_methods[] = {
    {"Create", answer_in_turn, .answer = create},
    {"CreateWithProgress", answer_in_turn, .answer = create_as_event, .progress = create_report},
    {"Lease", answer_in_stream, .serve = lease, .progress = create_report},
    {"TakeSnapshot", answer_in_turn, .answer = take_snapshot},
    {"Suspend", answer_in_turn, .answer = suspend},
    {"Resume", answer_in_turn, .answer = resume},
    {"Stop", answer_in_turn, .answer = stop},
    {"Fork", answer_in_turn, .answer = fork_vms},
    {"Rollback", answer_in_turn, .answer = rollback},
    {"Checkpoint", answer_in_turn, .answer = checkpoint},
    {"Undo", answer_in_turn, .answer = undo},
    {"ChangePolicy", answer_in_turn, .answer = change_policy},
    {"ChangeSchedule", answer_in_turn, .answer = change_schedule},
    {"List", answer_at_once, .answer = list},
    {"Inspect", answer_at_once, .answer = inspect},
    {"Remove", answer_in_turn, .answer = remove_resource},
    {"Console", console_call_begin, .requests = REQUESTS_STREAM},
    {0},
};
