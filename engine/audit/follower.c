/* Observes a VM's link, and notes its commands, their exits and its file transfers in the trail.
 *
 * An exit usually arrives on the stream that started the command. If that stream ends first, or
 * belonged to an ancestor or to an earlier engine, the follower sends a Wait request of its own.
 * The trail stores which commands are running, so the follower asks only about those that the host
 * started, and a guest can add no more than one exit for each. */
#include "cow-store/base/scope.h"
#include "engine/audit/event.h"
#include "engine/audit/trail.h"
#include "engine/host/io/loop.h"
#include "engine/link/observer.h"

enum {
    COMMAND_LINE_BYTES_MAX = 200,
    /* Of an error, whose text a guest may have chosen. */
    REASON_BYTES_MAX = 512,
};

/* One for each link. Reference-counted. */
typedef struct {
    Trail *trail;
    pthread_mutex_t mutex; /* taken before the audit's */
    GPtrArray *waiters;    /* those that know their process */
} Follower;

/* Follows one stream on which a command's exit may arrive. */
typedef struct {
    Observation observation;
    Follower *follower;
    Link *link;
    LinkStream *stream; /* NULL unless the follower opened it */
    Audit__Process process;
    char *command_line;
    bool started;
    bool exited;
    size_t adopted; /* from a list of processes */
} ExitWaiter;

static Follower *follower_new(Trail *trail)
{
    Follower *follower = g_atomic_rc_box_new(Follower);
    *follower = (Follower){trail_ref(trail), PTHREAD_MUTEX_INITIALIZER, g_ptr_array_new()};
    return follower;
}

static void follower_clear(void *data)
{
    Follower *follower = data;
    g_ptr_array_unref(follower->waiters);
    trail_unref(follower->trail);
}

static void follower_release(Follower *follower)
{
    g_atomic_rc_box_release_full(follower, follower_clear);
}

/* Exit waiters */

static ExitWaiter *waiter_new(Follower *follower, Link *link)
{
    ExitWaiter *waiter = g_new(ExitWaiter, 1);
    *waiter = (ExitWaiter){
        .follower = g_atomic_rc_box_acquire(follower),
        .link = link_ref(link),
        .process = AUDIT__PROCESS__INIT,
    };
    return waiter;
}

static void waiter_start(ExitWaiter *waiter)
{
    LOCK_SCOPE(&waiter->follower->mutex);
    waiter->started = true;
    g_ptr_array_add(waiter->follower->waiters, waiter);
}

static void waiter_stop(ExitWaiter *waiter)
{
    LOCK_SCOPE(&waiter->follower->mutex);
    g_ptr_array_remove_fast(waiter->follower->waiters, waiter);
}

static void waiter_free(ExitWaiter *waiter)
{
    waiter_stop(waiter);
    g_clear_pointer(&waiter->stream, link_stream_free);
    link_unref(waiter->link);
    follower_release(waiter->follower);
    g_free(waiter->command_line);
    g_free(waiter);
}

static char *command_line_format(char *const *words, size_t count)
{
    g_autoptr(GString) line = g_string_new(NULL);
    for (size_t i = 0; i < count && line->len < COMMAND_LINE_BYTES_MAX; i++)
        g_string_append_printf(line, i > 0 ? " %s" : "%s", words[i]);
    return text_clip(line->str, COMMAND_LINE_BYTES_MAX);
}

/* Notes `exit`, or without one the `reason`. Only the first call counts. */
static void waiter_note_exit(ExitWaiter *waiter, const Agent__Exit *exit, const char *reason)
{
    if (waiter->exited)
        return;
    waiter->exited = true;
    g_autofree char *clean_reason = text_clip(reason, REASON_BYTES_MAX);
    Audit__CommandExit note = AUDIT__COMMAND_EXIT__INIT;
    note.command_unix_us = waiter->process.command_unix_us;
    note.process_id = waiter->process.id;
    note.command_line = waiter->command_line ? waiter->command_line : "";
    note.status = exit ? exit->status : -1;
    note.signal = exit ? exit->signal : 0;
    note.timed_out = exit && exit->timed_out;
    note.error = clean_reason;
    trail_note(waiter->follower->trail, &note.base);
    trail_remove_running(waiter->follower->trail, &waiter->process);
}

/* The follower's own streams */

static const char process_is_gone[] = "the guest no longer has it";

static void on_wait_reply(const ProtobufCMessage *message, void *data)
{
    ExitWaiter *waiter = data;
    const Agent__Process *process = (const Agent__Process *)message;
    if (waiter->exited || !process->exit ||
        process->started_unix_ms != waiter->process.started_unix_ms)
        return;
    waiter->command_line = command_line_format(process->command, process->n_command);
    waiter_note_exit(waiter, process->exit, NULL);
}

static void on_wait_ended(const GError *error, void *data)
{
    if (!g_error_matches(error, TINE_ERROR, TINE_ERROR_UNAVAILABLE))
        waiter_note_exit(data, NULL, process_is_gone);
    waiter_free(data);
}

static GArray *follower_list_unwatched(Follower *follower)
{
    LOCK_SCOPE(&follower->mutex);
    GArray *processes = trail_list_running(follower->trail);
    for (size_t i = 0; i < follower->waiters->len; i++) {
        const ExitWaiter *waiter = follower->waiters->pdata[i];
        for (size_t j = processes->len; j-- > 0;)
            if (process_equal(&g_array_index(processes, Audit__Process, j), &waiter->process))
                g_array_remove_index(processes, j);
    }
    return processes;
}

/* Asks the guest for the exit of each command that no stream will report. Loop thread only. */
static void follower_catch_up(Follower *follower, Link *link)
{
    static const LinkStreamHandlers handlers = {.message = on_wait_reply, .ended = on_wait_ended};
    g_autoptr(GArray) processes = follower_list_unwatched(follower);
    for (size_t i = 0; i < processes->len; i++) {
        ExitWaiter *waiter = waiter_new(follower, link);
        waiter->process = g_array_index(processes, Audit__Process, i);
        Agent__WaitRequest wait = AGENT__WAIT_REQUEST__INIT;
        wait.id = waiter->process.id;
        Agent__Request request = AGENT__REQUEST__INIT;
        request.kind_case = AGENT__REQUEST__KIND_WAIT;
        request.wait = &wait;
        waiter->stream =
            link_open(link, &request, &agent__process__descriptor, &handlers, waiter, NULL);
        if (waiter->stream)
            waiter_start(waiter);
        else
            waiter_free(waiter);
    }
}

/* Frees a waiter whose stream has ended, and opens a Wait if its command still runs. On the loop.
 */
static void waiter_hand_over(void *data)
{
    ExitWaiter *waiter = data;
    waiter_stop(waiter);
    follower_catch_up(waiter->follower, waiter->link);
    waiter_free(waiter);
}

/* A rollback brings back commands that the trail has seen end, or has never seen. */

static void on_list_reply(const ProtobufCMessage *message, void *data)
{
    ExitWaiter *waiter = data;
    const Agent__ListProcessesResponse *list = (const Agent__ListProcessesResponse *)message;
    for (size_t i = 0; i < list->n_processes && waiter->adopted < RUNNING_MAX; i++) {
        Audit__Process process = AUDIT__PROCESS__INIT;
        process.id = list->processes[i]->id;
        process.started_unix_ms = list->processes[i]->started_unix_ms;
        if (!list->processes[i]->exit)
            waiter->adopted += trail_add_running(waiter->follower->trail, &process);
    }
}

static void on_list_ended(const GError *error, void *data)
{
    waiter_hand_over(data);
}

static void waiter_list_processes(void *data)
{
    static const LinkStreamHandlers handlers = {.message = on_list_reply, .ended = on_list_ended};
    ExitWaiter *waiter = data;
    Agent__Empty empty = AGENT__EMPTY__INIT;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_LIST_PROCESSES;
    request.list_processes = &empty;
    waiter->stream = link_open(waiter->link, &request, &agent__list_processes_response__descriptor,
                               &handlers, data, NULL);
    if (!waiter->stream)
        waiter_free(waiter);
}

/* Clients' streams */

static void on_exec_reply(Observation *observation, const Frame *frame)
{
    ExitWaiter *waiter = (ExitWaiter *)observation;
    Agent__ProcessEvent *event = frame_unpack(frame, &agent__process_event__descriptor);
    if (!event)
        return;
    if (event->event_case == AGENT__PROCESS_EVENT__EVENT_EXIT) {
        waiter_note_exit(waiter, event->exit, NULL);
    } else if (event->event_case == AGENT__PROCESS_EVENT__EVENT_STARTED && !waiter->started &&
               !waiter->exited) {
        waiter->process.id = event->started->id;
        waiter->process.started_unix_ms = event->started->started_unix_ms;
        waiter_start(waiter);
        trail_add_running(waiter->follower->trail, &waiter->process);
    }
    agent__process_event__free_unpacked(event, NULL);
}

static void on_exec_ended(Observation *observation, const GError *error)
{
    ExitWaiter *waiter = (ExitWaiter *)observation;
    Trail *trail = waiter->follower->trail;
    if (!waiter->started)
        waiter_note_exit(waiter, NULL, error ? error->message : "the guest did not start it");
    else if (!waiter->exited && !trail_add_running(trail, &waiter->process))
        waiter_note_exit(waiter, NULL, "too many commands are running to follow it");
    loop_post(audit_loop(trail_audit(trail)), waiter_hand_over, waiter);
}

static Observation *exec_observe(Follower *follower, Link *link, const Agent__Start *start)
{
    g_autofree char **names = g_new(char *, start->n_environment);
    for (size_t i = 0; i < start->n_environment; i++)
        names[i] = start->environment[i]->key;
    Audit__Command command = AUDIT__COMMAND__INIT;
    command.command = start->command;
    command.n_command = start->n_command;
    command.user = start->user;
    command.directory = start->directory;
    command.environment_names = names;
    command.n_environment_names = start->n_environment;
    command.detached = start->detach;

    ExitWaiter *waiter = waiter_new(follower, link);
    waiter->observation = (Observation){.received = on_exec_reply, .ended = on_exec_ended};
    waiter->command_line = command_line_format(start->command, start->n_command);
    waiter->process.command_unix_us = trail_note(follower->trail, &command.base);
    return &waiter->observation;
}

static void kill_note(Trail *trail, const Agent__KillRequest *request)
{
    Audit__CommandSignal note = AUDIT__COMMAND_SIGNAL__INIT;
    note.process_id = request->id;
    note.signal = request->signal ? request->signal : SIGKILL;
    trail_note(trail, &note.base);
}

static Observation *command_observe(Follower *follower, Link *link, const Agent__Request *request)
{
    if (request->kind_case == AGENT__REQUEST__KIND_EXEC)
        return exec_observe(follower, link, request->exec);
    if (request->kind_case == AGENT__REQUEST__KIND_KILL)
        kill_note(follower->trail, request->kill);
    if (request->kind_case == AGENT__REQUEST__KIND_PREPARE &&
        g_str_equal(request->prepare->event, "rollback"))
        loop_post(audit_loop(trail_audit(follower->trail)), waiter_list_processes,
                  waiter_new(follower, link));
    return NULL;
}

/* File transfers, and other changes that clients make to a guest's files */

typedef struct {
    Observation observation;
    Trail *trail;
    Audit__FileAccess note;
} FileAccess;

static void on_part(Observation *observation, const Frame *frame)
{
    FileAccess *access = (FileAccess *)observation;
    Agent__TreePart *part = frame_unpack(frame, &agent__tree_part__descriptor);
    if (!part)
        return;
    if (part->part_case == AGENT__TREE_PART__PART_DATA)
        access->note.size_bytes += part->data.len;
    else if (part->part_case == AGENT__TREE_PART__PART_HOLE_BYTES)
        access->note.size_bytes += part->hole_bytes;
    else if (part->part_case == AGENT__TREE_PART__PART_ENTRY)
        access->note.entries++;
    agent__tree_part__free_unpacked(part, NULL);
}

static void on_file_access_ended(Observation *observation, const GError *error)
{
    FileAccess *access = (FileAccess *)observation;
    g_autofree char *reason = text_clip(error ? error->message : NULL, REASON_BYTES_MAX);
    access->note.error = reason;
    trail_note(access->trail, &access->note.base);
    trail_unref(access->trail);
    g_free(access->note.path.data);
    g_free(access->note.destination.data);
    g_free(access);
}

static ProtobufCBinaryData path_copy(ProtobufCBinaryData path)
{
    return (ProtobufCBinaryData){path.len, g_memdup2(path.data, path.len)};
}

static FileAccess *file_access_new(Trail *trail, Audit__FileAction action, ProtobufCBinaryData path)
{
    FileAccess *access = g_new(FileAccess, 1);
    *access =
        (FileAccess){{.ended = on_file_access_ended}, trail_ref(trail), AUDIT__FILE_ACCESS__INIT};
    access->note.action = action;
    access->note.path = path_copy(path);
    return access;
}

/* NULL unless the request transfers or changes files. */
static Observation *file_access_observe(Trail *trail, const Agent__Request *request)
{
    FileAccess *access;
    switch (request->kind_case) {
    case AGENT__REQUEST__KIND_UPLOAD:
        access =
            file_access_new(trail, AUDIT__FILE_ACTION__FILE_ACTION_UPLOAD, request->upload->path);
        access->observation.sent = on_part;
        break;
    case AGENT__REQUEST__KIND_DOWNLOAD:
    case AGENT__REQUEST__KIND_DOWNLOAD_WITH_EXTRAS:
        access = file_access_new(trail, AUDIT__FILE_ACTION__FILE_ACTION_DOWNLOAD,
                                 request->download->path);
        access->observation.received = on_part;
        break;
    case AGENT__REQUEST__KIND_MAKE_DIRECTORY:
        access = file_access_new(trail, AUDIT__FILE_ACTION__FILE_ACTION_MAKE_DIRECTORY,
                                 request->make_directory->path);
        break;
    case AGENT__REQUEST__KIND_MOVE:
        access =
            file_access_new(trail, AUDIT__FILE_ACTION__FILE_ACTION_MOVE, request->move->source);
        access->note.destination = path_copy(request->move->destination);
        break;
    case AGENT__REQUEST__KIND_REMOVE:
        access =
            file_access_new(trail, AUDIT__FILE_ACTION__FILE_ACTION_REMOVE, request->remove->path);
        break;
    default:
        return NULL;
    }
    return &access->observation;
}

/* The link's observer */

static Observation *on_request(Link *link, const Agent__Request *request, void *data)
{
    Follower *follower = data;
    return file_access_observe(follower->trail, request)
               ?: command_observe(follower, link, request);
}

static void on_connected(Link *link, void *follower)
{
    follower_catch_up(follower, link);
}

void trail_follow_link(Trail *trail, Link *link)
{
    static const LinkObserver observer = {on_request, on_connected,
                                          (GDestroyNotify)follower_release};
    link_set_observer(link, &observer, follower_new(trail));
}
