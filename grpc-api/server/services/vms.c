/* tine.v1.Vms */
#include "engine/host/io/byte-queue.h"
#include "engine/operations/storage/storage.h"
#include "grpc-api/server/calls/convert.h"
#include "grpc-api/server/services/services.h"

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
        .nested = request->nested,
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

static bool lease(Engine *engine, const void *request, BlockingCall *blocking, Task *task,
                  GError **error)
{
    Tine__V1__CreateEvent *event = create_event_new(create_vm(engine, request, true, task, error));
    if (!event)
        return false;
    if (blocking_call_send(blocking, &event->base, error))
        blocking_call_await_cancel(blocking, error);

    g_autoptr(GError) failure = NULL;
    g_autoptr(Entry) removed = engine_remove(engine, event->vm->id, true, NULL, &failure);
    if (!removed && failure->code != TINE_ERROR_NOT_FOUND)
        g_warning("%s", failure->message);
    message_free(&event->base);
    return false;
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

/* The catalog does not store this: the usual reason is a full disk, where it could not be written.
 */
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

/* Console */

enum {
    /* A serial port is slow, so a full one is simply tried again. */
    CONSOLE_RETRY_MS = 50,
};

typedef struct {
    Daemon *daemon;
    Call *call;
    Console *console;
    GSource *watch; /* NULL unless following */
    uint64_t offset;
    bool until_input_ends;
    ByteQueue input; /* the call is paused while any waits */
    GSource *retry;
} ConsoleCall;

/* Returns whether there was any. */
static bool output_send(ConsoleCall *state)
{
    uint8_t bytes[32 * 1024];
    Tine__V1__ConsoleOutput output = TINE__V1__CONSOLE_OUTPUT__INIT;
    output.data.data = bytes;
    output.data.len = console_read(state->console, &state->offset, bytes, sizeof bytes);
    if (output.data.len > 0)
        call_send(state->call, &output.base);
    return output.data.len > 0;
}

static void console_advance(Call *call, void *data)
{
    ConsoleCall *state = data;
    /* Asked before reading, so that output written just before a detach is not missed. */
    bool more_may_come = state->watch && console_is_attached(state->console);
    while (!call_is_congested(call) && output_send(state))
        continue;
    if (more_may_come || call_is_congested(call) || state->input.size > 0)
        return;
    if (state->watch && state->daemon->stopping)
        finish_as_stopping(call);
    else
        call_finish(call, NULL);
}

static gboolean on_console_changed(void *data)
{
    ConsoleCall *state = data;
    console_advance(state->call, state);
    return G_SOURCE_CONTINUE;
}

static gboolean on_retry(void *data);

static void input_write(ConsoleCall *state)
{
    ByteQueue *input = &state->input;
    byte_queue_drop(input, console_write(state->console, byte_queue_front(input), input->size));
    call_set_paused(state->call, input->size > 0);
    if (input->size == 0)
        return;
    g_autoptr(GSource) retry = state->retry = g_timeout_source_new(CONSOLE_RETRY_MS);
    g_source_set_callback(retry, on_retry, state, NULL);
    g_source_attach(retry, state->daemon->context);
}

static gboolean on_retry(void *data)
{
    ConsoleCall *state = data;
    state->retry = NULL;
    input_write(state);
    console_advance(state->call, state);
    return G_SOURCE_REMOVE;
}

static void on_console_request(Call *call, const ProtobufCMessage *message, void *data)
{
    ConsoleCall *state = data;
    const ProtobufCBinaryData *input = &((const Tine__V1__ConsoleRequest *)message)->input;
    if (input->len == 0)
        return;
    byte_queue_append(&state->input, input->data, input->len);
    input_write(state);
}

static void on_input_closed(Call *call, void *data)
{
    ConsoleCall *state = data;
    if (state->until_input_ends)
        call_finish(call, NULL);
}

static void on_console_call_ended(Call *call, const GError *error, void *data)
{
    ConsoleCall *state = data;
    if (state->watch) {
        g_source_destroy(state->watch);
        g_source_unref(state->watch);
    }
    if (state->retry)
        g_source_destroy(state->retry);
    byte_queue_clear(&state->input);
    console_unref(state->console);
    g_free(state);
}

static void console_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const CallHandlers handlers = {
        .received = on_console_request,
        .input_closed = on_input_closed,
        .drained = console_advance,
        .ended = on_console_call_ended,
    };
    const Tine__V1__ConsoleRequest *first = request;
    g_autoptr(GError) error = NULL;
    Console *console = engine_console(daemon->engine, first->vm, &error);
    if (!console) {
        call_finish(call, error);
        return;
    }

    ConsoleCall *state = g_new(ConsoleCall, 1);
    *state = (ConsoleCall){.daemon = daemon,
                           .call = call,
                           .console = console,
                           .until_input_ends = first->until_input_ends};
    if (first->follow)
        state->watch = console_watch(console, on_console_changed, state);
    call_set_handlers(call, &handlers, state);
    on_console_request(call, request, state);
    console_advance(call, state);
}

static const Method methods[] = {
    {"Create", serve_on_worker, .answer = create},
    {"CreateWithProgress", serve_on_worker, .answer = create_as_event},
    {"Lease", serve_on_worker, .stream = lease},
    {"TakeSnapshot", serve_on_worker, .answer = take_snapshot},
    {"Suspend", serve_on_worker, .answer = suspend},
    {"Resume", serve_on_worker, .answer = resume},
    {"Stop", serve_on_worker, .answer = stop},
    {"Fork", serve_on_worker, .answer = fork_vms},
    {"Rollback", serve_on_worker, .answer = rollback},
    {"Checkpoint", serve_on_worker, .answer = checkpoint},
    {"Undo", serve_on_worker, .answer = undo},
    {"ChangePolicy", serve_on_worker, .answer = change_policy},
    {"ChangeSchedule", serve_on_worker, .answer = change_schedule},
    {"List", serve_on_loop, .answer = list},
    {"Inspect", serve_on_loop, .answer = inspect},
    {"Remove", serve_on_worker, .answer = remove_resource},
    {"Console", console_begin, .requests = REQUESTS_STREAM},
    {0},
};

const Service vms_service = {&tine__v1__vms__descriptor, methods};
