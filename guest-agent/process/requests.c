#include "guest-agent/process/requests.h"

#include <sys/param.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/process/table.h"

enum {
    /* A command of 4,000 empty arguments packs to 8 KB. */
    LIST_BATCH = 16,
};

/* A stream that is attached to a process. The stream that started the process loses none of its
 * output: the process waits for it. */
typedef struct {
    Process *process;
    Observer observer;
    bool sent_started;
    uint64_t last_offset; /* where the stream stops, once that is known */
    bool reports_exit;
    bool ends_with_input;
    ProtobufCBinaryData input; /* the rest of the message last received */
} Attachment;

static void attachment_free(Stream *stream)
{
    Attachment *attachment = stream->state;
    if (attachment->observer.lossless && stream_is_cancelled(stream))
        process_signal(attachment->process, SIGKILL);
    process_unobserve(attachment->process, &attachment->observer);
    free(attachment);
}

/* Without a process, finishes the stream with `failure` and returns NULL. */
static Attachment *attachment_new(Stream *stream, Process *process, const Failure *failure)
{
    if (!process) {
        stream_finish(stream, failure);
        return NULL;
    }
    Attachment *attachment = allocated(malloc(sizeof *attachment));
    *attachment = (Attachment){
        .process = process,
        .observer.job = &stream->job,
        .last_offset = UINT64_MAX,
    };
    process_observe(process, &attachment->observer);
    stream->state = attachment;
    stream->free_state = attachment_free;
    return attachment;
}

static void event_send(Stream *stream, Agent__ProcessEvent__EventCase kind, void *content)
{
    Agent__ProcessEvent event = AGENT__PROCESS_EVENT__INIT;
    event.event_case = kind;
    event.output = content; /* the kinds share a union */
    stream_send(stream, &event.base);
}

/* Sends `started` once. False while that must wait, or if it has finished the stream instead. */
static bool attachment_send_started(Stream *stream, Attachment *attachment)
{
    if (attachment->sent_started)
        return true;
    ProcessState state = process_state(attachment->process);
    if (state == PROCESS_FAILED)
        stream_finish(stream, process_failure(attachment->process));
    if (state == PROCESS_FAILED || state == PROCESS_STARTING)
        return false;

    ProcessDescription description;
    process_describe(attachment->process, &description);
    event_send(stream, AGENT__PROCESS_EVENT__EVENT_STARTED, &description.message);
    free(description.message.command);
    attachment->sent_started = true;
    return true;
}

static bool attachment_feed(Stream *stream, Attachment *attachment, Failure *failure)
{
    Process *process = attachment->process;
    while (process_write_input(process, &attachment->input)) {
        const Agent__Input *input;
        Received received =
            stream_receive(stream, &agent__input__descriptor, (const void **)&input, failure);
        if (received == RECEIVED_CLOSE && attachment->observer.lossless)
            process_close_input(process);
        if (received == RECEIVED_CLOSE && attachment->ends_with_input && !attachment->reports_exit)
            attachment->last_offset = MIN(attachment->last_offset, process_output_end(process));
        if (received != RECEIVED_MESSAGE)
            return received != RECEIVED_FAILURE;

        if (input->input_case == AGENT__INPUT__INPUT_STDIN)
            attachment->input = input->stdin;
        else if (input->input_case == AGENT__INPUT__INPUT_CLOSE_STDIN && input->close_stdin)
            process_close_input(process);
        else if (input->input_case == AGENT__INPUT__INPUT_RESIZE)
            process_resize(process, input->resize);
    }
    return true;
}

static void attachment_send_output(Stream *stream, Attachment *attachment)
{
    Process *process = attachment->process;
    uint64_t *offset = &attachment->observer.offset;
    uint64_t end = MIN(process_output_end(process), attachment->last_offset);
    uint64_t start = MIN(process_output_start(process), end);
    while (*offset < end && stream_is_writable(stream)) {
        if (*offset < start) {
            Agent__Dropped dropped = AGENT__DROPPED__INIT;
            dropped.offset = *offset;
            dropped.size_bytes = start - *offset;
            event_send(stream, AGENT__PROCESS_EVENT__EVENT_DROPPED, &dropped);
            *offset = start;
        } else {
            Agent__Output output = AGENT__OUTPUT__INIT;
            log_read(process_log(process), *offset, MIN(end - *offset, STREAM_CHUNK_BYTES),
                     &output);
            event_send(stream, AGENT__PROCESS_EVENT__EVENT_OUTPUT, &output);
            *offset += output.data.len;
        }
        process_note_progress(process);
    }
}

static void attachment_step(Stream *stream, Attachment *attachment)
{
    Process *process = attachment->process;
    Failure failure;
    if (!attachment_feed(stream, attachment, &failure)) {
        stream_finish(stream, &failure);
        return;
    }
    if (process_state(process) == PROCESS_ENDED && attachment->last_offset == UINT64_MAX) {
        attachment->last_offset = process_output_end(process);
        attachment->reports_exit = true;
    }
    attachment_send_output(stream, attachment);
    if (attachment->observer.offset < attachment->last_offset)
        return;

    if (attachment->reports_exit) {
        Agent__Exit exit = process_exit(process);
        event_send(stream, AGENT__PROCESS_EVENT__EVENT_EXIT, &exit);
    }
    stream_finish(stream, NULL);
}

void exec_step(Stream *stream)
{
    Attachment *attachment = stream->state;
    if (!attachment) {
        Failure failure;
        attachment = attachment_new(stream, table_start(stream->request->exec, &failure), &failure);
        if (!attachment)
            return;
        attachment->observer.lossless = true;
    }
    if (!attachment_send_started(stream, attachment))
        return;
    if (stream->request->exec->detach)
        stream_finish(stream, NULL);
    else
        attachment_step(stream, attachment);
}

void attach_step(Stream *stream)
{
    const Agent__Attach *request = stream->request->attach;
    Attachment *attachment = stream->state;
    if (!attachment) {
        Failure failure;
        attachment = attachment_new(stream, table_find(request->id, &failure), &failure);
        if (!attachment)
            return;
        attachment->observer.offset = MIN(request->offset, INT64_MAX);
        attachment->ends_with_input = request->until_input_ends;
        if (!request->follow && process_state(attachment->process) != PROCESS_ENDED)
            attachment->last_offset = process_output_end(attachment->process);
    }
    if (attachment_send_started(stream, attachment))
        attachment_step(stream, attachment);
}

void wait_step(Stream *stream)
{
    Attachment *attachment = stream->state;
    Failure failure;
    if (!attachment)
        attachment =
            attachment_new(stream, table_find(stream->request->wait->id, &failure), &failure);
    if (!attachment)
        return;

    if (process_state(attachment->process) == PROCESS_FAILED) {
        stream_finish(stream, process_failure(attachment->process));
    } else if (process_state(attachment->process) == PROCESS_ENDED) {
        ProcessDescription description;
        process_describe(attachment->process, &description);
        stream_reply(stream, &description.message.base);
        free(description.message.command);
    }
}

/* Returns the index after the batch. */
static size_t list_send_batch(Stream *stream, size_t index)
{
    ProcessDescription descriptions[LIST_BATCH];
    Agent__Process *messages[LIST_BATCH];
    size_t count = 0;
    for (Process *process; count < LIST_BATCH && (process = table_at(index)); index++) {
        if (process_state(process) == PROCESS_FAILED)
            continue;
        process_describe(process, &descriptions[count]);
        messages[count] = &descriptions[count].message;
        count++;
    }
    Agent__ListProcessesResponse batch = AGENT__LIST_PROCESSES_RESPONSE__INIT;
    batch.n_processes = count;
    batch.processes = messages;
    stream_send(stream, &batch.base);
    for (size_t i = 0; i < count; i++)
        free(messages[i]->command);
    return index;
}

void list_processes_step(Stream *stream)
{
    size_t index = 0;
    do
        index = list_send_batch(stream, index);
    while (table_at(index));
    stream_finish(stream, NULL);
}

void kill_step(Stream *stream)
{
    const Agent__KillRequest *request = stream->request->kill;
    Failure failure;
    Process *process = NULL;
    if (request->signal < 0 || request->signal >= NSIG)
        failure_set(&failure, AGENT__CODE__CODE_INVALID, "there is no signal %d", request->signal);
    else
        process = table_find(request->id, &failure);
    if (!process) {
        stream_finish(stream, &failure);
        return;
    }
    process_signal(process, request->signal ? request->signal : SIGKILL);
    stream_reply(stream, &empty_message.base);
}
