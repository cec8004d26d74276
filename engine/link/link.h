/* The host's end of the link to a guest's agent. guest-agent/wire/agent.proto lists the requests.
 *
 * A Link belongs to a VM for its whole life, and is attached to one QEMU's socket after another. It
 * trusts nothing that the guest sends: its memory is bounded, strings in replies are valid UTF-8,
 * and the text of an error is one printable line. */
#pragma once

#include "cow-store/base/task.h"
#include "guest-agent/wire/agent.pb-c.h"

enum {
    /* Cut bulk data into pieces of at most this size. */
    LINK_CHUNK_BYTES = 64 * 1024,
};

/* Any thread may call these, and none of them waits for the loop. */
typedef struct Link Link;

/* Starts detached. Its I/O and callbacks run on `context`. */
Link *link_new(GMainContext *context);
Link *link_ref(Link *link);
void link_unref(Link *link);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Link, link_unref)

typedef enum {
    LINK_NEW_SESSION, /* ends any streams; the guest's processes run on */
    LINK_CONTINUE,    /* the same guest, captured under the present hold: streams notice nothing */
} LinkSession;

/* Takes over the socket `fd`, and closes the one before it. Streams wait until the agent answers.
 * They also wait when the socket closes, until the next link_attach() or link_detach(). */
void link_attach(Link *link, int fd, LinkSession session);

/* Closes the socket. Streams end with TINE_ERROR_UNAVAILABLE and `reason`, such as "the VM was
 * suspended", and new ones fail in the same way. The guest is told nothing. */
void link_detach(Link *link, const char *reason);

/* Closes the socket of a guest that was captured under the present hold, and keeps the session for
 * a link_attach() with LINK_CONTINUE. */
void link_close_keeping_session(Link *link);

/* From the return of link_hold() to the matching link_release(), no byte is read or written, on
 * this socket or on one attached meanwhile. Holds nest. */
void link_hold(Link *link);
void link_release(Link *link);

/* Calls. These block, so keep them off the loop thread. `task` may be NULL. */

/* Makes a request that has one reply. Free the result, a message of `reply_type`, with
 * protobuf_c_message_free_unpacked(reply, NULL). */
void *link_call(Link *link, const Agent__Request *request,
                const ProtobufCMessageDescriptor *reply_type, unsigned timeout_ms, Task *task,
                GError **error);

/* Returns once the agent answers. */
bool link_ping(Link *link, unsigned timeout_ms, Task *task, GError **error);

/* The same, but it makes no request. */
bool link_await_agent(Link *link, unsigned timeout_ms, Task *task, GError **error);

/* What the agent reported when it last answered a Hello. This does not block. */
uint32_t link_agent_revision(Link *link);

/* As Prepare and Prepared in agent.proto. A string may be NULL. */
typedef struct {
    bool reseeds;
    uint32_t tsc_khz;
    const char *hostname;
    const char *machine_id;
    const char *event;

    /* The answer. */
    bool holds_init;
    bool starts_program;
} Preparation;

/* Also sets the guest's clock. */
bool link_prepare(Link *link, Preparation *preparation, unsigned timeout_ms, Task *task,
                  GError **error);

/* As AwaitBoot and Booted in agent.proto. */
bool link_await_boot(Link *link, Agent__Sharing sharing, bool *timed_out, unsigned timeout_ms,
                     Task *task, GError **error);

/* Returns once a clean shutdown has begun. */
bool link_power_off(Link *link, unsigned timeout_ms, Task *task, GError **error);

/* Returns once `program` answers in place of the running agent. Streams end, and processes stay. */
bool link_replace_agent(Link *link, GBytes *program, unsigned timeout_ms, Task *task,
                        GError **error);

/* A stream for a worker thread. Calls block until the guest is ready, the session is lost or the
 * task is cancelled. One thread at a time may call. */
typedef struct BlockingStream BlockingStream;

/* `link` and `task` must outlive it. */
BlockingStream *blocking_stream_open(Link *link, const Agent__Request *request,
                                     const ProtobufCMessageDescriptor *reply_type, Task *task,
                                     GError **error);

/* One that has not ended is cancelled, which kills the process of an Exec. */
void blocking_stream_free(BlockingStream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BlockingStream, blocking_stream_free)

/* Waits for room. If the guest has ended the stream, fails with its reason. */
bool blocking_stream_send(BlockingStream *stream, const ProtobufCMessage *message, GError **error);

/* Waits for a message, which lasts until the next call. It is NULL once the stream has succeeded.
 */
bool blocking_stream_receive(BlockingStream *stream, const void **message, GError **error);

/* Closes, and waits for the end. Messages are dropped. */
bool blocking_stream_finish(BlockingStream *stream, GError **error);

/* Streams with callbacks. Loop thread only. */
typedef struct LinkStream LinkStream;

/* These are called from the loop, never from inside a link_ function. Each may free the stream. */
typedef struct {
    /* `message` is of the stream's reply type, and lasts until the return. */
    void (*message)(const ProtobufCMessage *message, void *data);
    /* The guest will send no more, but may still read. Only Connect does this. May be NULL. */
    void (*closed)(void *data);
    /* link_stream_is_writable() has become true again after a send. May be NULL. */
    void (*writable)(void *data);
    /* The last call; `error` is NULL for success. If the guest ends the stream, this follows all
     * its messages, and so waits while the stream is paused. If the session is lost, it does not.
     */
    void (*ended)(const GError *error, void *data);
} LinkStreamHandlers;

/* `reply_type` may be the equivalent in tine.v1 of the agent's message. `handlers` must outlive the
 * stream, which holds a reference to the link. */
LinkStream *link_open(Link *link, const Agent__Request *request,
                      const ProtobufCMessageDescriptor *reply_type,
                      const LinkStreamHandlers *handlers, void *data, GError **error);

/* Whether another forwarded connection would still leave enough channels for calls. */
bool link_has_spare_room(Link *link);

/* No handler is called after this. A stream that has not ended is cancelled, which kills the
 * process of an Exec. */
void link_stream_free(LinkStream *stream);

/* Always takes the message, and queues it if need be, so stop once the stream is not writable.
 * One of more than 256 KiB ends the stream with an error. After the end, this does nothing. */
void link_stream_send(LinkStream *stream, const ProtobufCMessage *message);
bool link_stream_is_writable(LinkStream *stream);

/* Tells the guest, after what is queued, that the host will send no more. */
void link_stream_close(LinkStream *stream);

/* While paused, a stream delivers no message, and the guest soon stops sending on it. */
void link_stream_set_paused(LinkStream *stream, bool paused);

/* Idleness and wake requests. All use of a guest crosses its link, so the link measures how long
 * the guest has been idle, and asks for a suspended VM to be resumed when something needs it.
 *
 * A link is *asleep* while its VM is suspended, or about to be. A new connection then waits, and
 * requests a wake. A link that is asleep may also be *dozing*: its session and all its streams are
 * kept while there is no QEMU, and any use of them requests a wake. So a call may safely start just
 * as an idle VM is suspended. It simply waits until the VM has been resumed.
 *
 * Any thread may call these, unless they say otherwise, and none blocks. */

/* `handler` is called once for each wake request, with the link's lock held, so it must not block
 * or use the link. NULL removes it. */
typedef void (*LinkWakeFunc)(void *data);
void link_set_wake_handler(Link *link, LinkWakeFunc handler, void *data);

/* The time since the last use. A stream uses the link for as long as it is open. */
int64_t link_idle_us(Link *link);

/* Loop thread. Marks a stream as a connection, which counts as use only while it has traffic, and
 * for a minute more if the host was the last to send or has closed its side. */
void link_stream_allow_idling(LinkStream *stream);

/* Resets the idle time, for a use that does not cross the link. It requests no wake. */
void link_note_use(Link *link);

/* Setting it to false grants the wake request, and lets all that waited continue. */
void link_set_asleep(Link *link, bool asleep);

/* Makes it doze, unless it has been idle for less than `idle_us`. A detach ends the dozing. */
bool link_doze(Link *link, int64_t idle_us);

/* Whether a wake has been requested, and neither granted nor refused. */
bool link_wake_is_requested(Link *link);

/* The link stays asleep, and all that waited fails with `reason`. */
void link_refuse_wake(Link *link, const char *reason);

/* Whether a new connection, or the bytes of an open one, may go to the guest now. If not, a wake is
 * requested. Once that is granted or refused, `waiter` is made ready, and should continue without
 * asking again. */
bool link_admit_connection(Link *link, GSource *waiter);
bool link_admit_traffic(Link *link, GSource *waiter);
