/* Commands and their exits.
 *
 * An exit usually passes by on the stream that started the command. When that stream ends first, or
 * belonged to an ancestor or to an earlier engine, the follower opens a Wait of its own. The trail
 * stores which commands are running, so it asks only about what the host began, and a guest can add
 * no more than one exit for each. */
#include "engine/host/io/loop.h"
#include "engine/audit/audit-private.h"
#include "engine/audit/follow.h"

enum {
    COMMAND_LINE_BYTES_MAX = 200,
};

/* In a GLib atomic box. */
struct Follower {
    Trail *trail;
    GPtrArray *pursuits; /* under the audit's mutex */
};

/* A stream that may bring a command's exit. */
typedef struct {
    Observation observation;
    Follower *follower;
    Link *link;
    LinkStream *stream; /* only where it is the follower's own */
    Audit__Process process;
    char *command_line;
    bool started;
    bool exited;
    size_t adopted; /* from a list of processes */
} Pursuit;

Follower *follower_new(Trail *trail)
{
    Follower *follower = g_atomic_rc_box_new(Follower);
    *follower = (Follower){trail_ref(trail), g_ptr_array_new()};
    return follower;
}

static void follower_clear(void *data)
{
    Follower *follower = data;
    g_ptr_array_unref(follower->pursuits);
    trail_unref(follower->trail);
}

void follower_release(Follower *follower)
{
    g_atomic_rc_box_release_full(follower, follower_clear);
}

Trail *follower_trail(const Follower *follower)
{
    return follower->trail;
}

/* The commands that are running */

static bool process_equal(const Audit__Process *one, const Audit__Process *other)
{
    return one->id == other->id && one->started_unix_ms == other->started_unix_ms;
}

/* With the mutex. Returns their count if it is not among them. */
static size_t running_find(const Trail *trail, const Audit__Process *process)
{
    size_t i = 0;
    while (i < trail->running->len &&
           !process_equal(&g_array_index(trail->running, Audit__Process, i), process))
        i++;
    return i;
}

/* Returns false if there is no room. */
static bool running_add(Trail *trail, const Audit__Process *process)
{
    LOCK_SCOPE(&trail->audit->mutex);
    if (running_find(trail, process) < trail->running->len)
        return true;
    if (trail->running->len == RUNNING_MAX)
        return false;
    g_array_append_vals(trail->running, process, 1);
    trail_queue_running(trail);
    trail_wake_writer(trail);
    return true;
}

static void running_remove(Trail *trail, const Audit__Process *process)
{
    LOCK_SCOPE(&trail->audit->mutex);
    size_t index = running_find(trail, process);
    if (index == trail->running->len)
        return;
    g_array_remove_index(trail->running, index);
    trail_queue_running(trail);
    trail_wake_writer(trail);
}

bool trail_has_commands(Trail *trail)
{
    LOCK_SCOPE(&trail->audit->mutex);
    return trail->running->len > 0;
}

/* Pursuits */

static Pursuit *pursuit_new(Follower *follower, Link *link)
{
    Pursuit *pursuit = g_new(Pursuit, 1);
    *pursuit = (Pursuit){
        .follower = g_atomic_rc_box_acquire(follower),
        .link = link_ref(link),
        .process = AUDIT__PROCESS__INIT,
    };
    return pursuit;
}

static void pursuit_start(Pursuit *pursuit)
{
    LOCK_SCOPE(&pursuit->follower->trail->audit->mutex);
    pursuit->started = true;
    g_ptr_array_add(pursuit->follower->pursuits, pursuit);
}

static void pursuit_stop(Pursuit *pursuit)
{
    LOCK_SCOPE(&pursuit->follower->trail->audit->mutex);
    g_ptr_array_remove_fast(pursuit->follower->pursuits, pursuit);
}

static void pursuit_free(Pursuit *pursuit)
{
    pursuit_stop(pursuit);
    g_clear_pointer(&pursuit->stream, link_stream_free);
    link_unref(pursuit->link);
    follower_release(pursuit->follower);
    g_free(pursuit->command_line);
    g_free(pursuit);
}

static char *command_line_format(char *const *words, size_t count)
{
    g_autoptr(GString) line = g_string_new(NULL);
    for (size_t i = 0; i < count && line->len < COMMAND_LINE_BYTES_MAX; i++)
        g_string_append_printf(line, i > 0 ? " %s" : "%s", words[i]);
    return text_clip(line->str, COMMAND_LINE_BYTES_MAX);
}

/* Notes `exit`, or without one the `reason`. Only the first call counts. */
static void pursuit_conclude(Pursuit *pursuit, const Agent__Exit *exit, const char *reason)
{
    if (pursuit->exited)
        return;
    pursuit->exited = true;
    g_autofree char *clean_reason = text_clip(reason, REASON_BYTES_MAX);
    Audit__CommandExit note = AUDIT__COMMAND_EXIT__INIT;
    note.command_unix_us = pursuit->process.command_unix_us;
    note.process_id = pursuit->process.id;
    note.command_line = pursuit->command_line ? pursuit->command_line : "";
    note.status = exit ? exit->status : -1;
    note.signal = exit ? exit->signal : 0;
    note.timed_out = exit && exit->timed_out;
    note.error = clean_reason;
    trail_note(pursuit->follower->trail, &note.base);
    running_remove(pursuit->follower->trail, &pursuit->process);
}

/* The follower's own streams */

static const char process_is_gone[] = "the guest no longer has it";

static void on_wait_reply(const ProtobufCMessage *message, void *data)
{
    Pursuit *pursuit = data;
    const Agent__Process *process = (const Agent__Process *)message;
    if (pursuit->exited || !process->exit ||
        process->started_unix_ms != pursuit->process.started_unix_ms)
        return;
    pursuit->command_line = command_line_format(process->command, process->n_command);
    pursuit_conclude(pursuit, process->exit, NULL);
}

static void on_wait_ended(const GError *error, void *data)
{
    if (!g_error_matches(error, TINE_ERROR, TINE_ERROR_UNAVAILABLE))
        pursuit_conclude(data, NULL, process_is_gone);
    pursuit_free(data);
}

static GArray *follower_list_unpursued(Follower *follower)
{
    LOCK_SCOPE(&follower->trail->audit->mutex);
    GArray *processes = g_array_copy(follower->trail->running);
    for (size_t i = 0; i < follower->pursuits->len; i++) {
        const Pursuit *pursuit = follower->pursuits->pdata[i];
        for (size_t j = processes->len; j-- > 0;)
            if (process_equal(&g_array_index(processes, Audit__Process, j), &pursuit->process))
                g_array_remove_index(processes, j);
    }
    return processes;
}

void follower_catch_up(Follower *follower, Link *link)
{
    static const LinkStreamHandlers handlers = {.message = on_wait_reply, .ended = on_wait_ended};
    g_autoptr(GArray) processes = follower_list_unpursued(follower);
    for (size_t i = 0; i < processes->len; i++) {
        Pursuit *pursuit = pursuit_new(follower, link);
        pursuit->process = g_array_index(processes, Audit__Process, i);
        Agent__WaitRequest wait = AGENT__WAIT_REQUEST__INIT;
        wait.id = pursuit->process.id;
        Agent__Request request = AGENT__REQUEST__INIT;
        request.kind_case = AGENT__REQUEST__KIND_WAIT;
        request.wait = &wait;
        pursuit->stream =
            link_open(link, &request, &agent__process__descriptor, &handlers, pursuit, NULL);
        if (pursuit->stream)
            pursuit_start(pursuit);
        else
            pursuit_free(pursuit);
    }
}

/* Frees a pursuit whose stream has ended, and goes after what it leaves. On the loop. */
static void pursuit_hand_over(void *data)
{
    Pursuit *pursuit = data;
    pursuit_stop(pursuit);
    follower_catch_up(pursuit->follower, pursuit->link);
    pursuit_free(pursuit);
}

/* A rollback brings back commands that the trail has seen end, or has never seen. */

static void on_list_reply(const ProtobufCMessage *message, void *data)
{
    Pursuit *pursuit = data;
    const Agent__ListProcessesResponse *list = (const Agent__ListProcessesResponse *)message;
    for (size_t i = 0; i < list->n_processes && pursuit->adopted < RUNNING_MAX; i++) {
        Audit__Process process = AUDIT__PROCESS__INIT;
        process.id = list->processes[i]->id;
        process.started_unix_ms = list->processes[i]->started_unix_ms;
        if (!list->processes[i]->exit)
            pursuit->adopted += running_add(pursuit->follower->trail, &process);
    }
}

static void on_list_ended(const GError *error, void *data)
{
    pursuit_hand_over(data);
}

static void pursuit_list(void *data)
{
    static const LinkStreamHandlers handlers = {.message = on_list_reply, .ended = on_list_ended};
    Pursuit *pursuit = data;
    Agent__Empty empty = AGENT__EMPTY__INIT;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_LIST_PROCESSES;
    request.list_processes = &empty;
    pursuit->stream = link_open(pursuit->link, &request,
                                &agent__list_processes_response__descriptor, &handlers, data, NULL);
    if (!pursuit->stream)
        pursuit_free(pursuit);
}

/* Clients' streams */

static void on_exec_reply(Observation *observation, const Frame *frame)
{
    Pursuit *pursuit = (Pursuit *)observation;
    Agent__ProcessEvent *event = frame_unpack(frame, &agent__process_event__descriptor);
    if (!event)
        return;
    if (event->event_case == AGENT__PROCESS_EVENT__EVENT_EXIT) {
        pursuit_conclude(pursuit, event->exit, NULL);
    } else if (event->event_case == AGENT__PROCESS_EVENT__EVENT_STARTED && !pursuit->started &&
               !pursuit->exited) {
        pursuit->process.id = event->started->id;
        pursuit->process.started_unix_ms = event->started->started_unix_ms;
        pursuit_start(pursuit);
        running_add(pursuit->follower->trail, &pursuit->process);
    }
    agent__process_event__free_unpacked(event, NULL);
}

static void on_exec_ended(Observation *observation, const GError *error)
{
    Pursuit *pursuit = (Pursuit *)observation;
    Trail *trail = pursuit->follower->trail;
    if (!pursuit->started)
        pursuit_conclude(pursuit, NULL, error ? error->message : "the guest did not start it");
    else if (!pursuit->exited && !running_add(trail, &pursuit->process))
        pursuit_conclude(pursuit, NULL, "too many commands are running to follow it");
    loop_post(trail->audit->loop, pursuit_hand_over, pursuit);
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

    Pursuit *pursuit = pursuit_new(follower, link);
    pursuit->observation = (Observation){.received = on_exec_reply, .ended = on_exec_ended};
    pursuit->command_line = command_line_format(start->command, start->n_command);
    pursuit->process.command_unix_us = trail_note(follower->trail, &command.base);
    return &pursuit->observation;
}

static void kill_note(Trail *trail, const Agent__KillRequest *request)
{
    Audit__CommandSignal note = AUDIT__COMMAND_SIGNAL__INIT;
    note.process_id = request->id;
    note.signal = request->signal ? request->signal : SIGKILL;
    trail_note(trail, &note.base);
}

Observation *follower_observe(Follower *follower, Link *link, const Agent__Request *request)
{
    if (request->kind_case == AGENT__REQUEST__KIND_EXEC)
        return exec_observe(follower, link, request->exec);
    if (request->kind_case == AGENT__REQUEST__KIND_KILL)
        kill_note(follower->trail, request->kill);
    if (request->kind_case == AGENT__REQUEST__KIND_PREPARE &&
        g_str_equal(request->prepare->event, "rollback"))
        loop_post(follower->trail->audit->loop, pursuit_list, pursuit_new(follower, link));
    return NULL;
}
