/* The host's end of the link to a guest's agent. guest-agent/wire/agent.proto lists the requests.
 *
 * A Link belongs to a VM for its whole life, and sockets come and go beneath it. It trusts nothing
 * that the guest sends: its memory is bounded, strings in replies are valid UTF-8, and the text of
 * an error is one printable line. */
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

/* As the agent that answered last has told it. This does not block. */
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

/* Streams. Loop thread only. */
typedef struct LinkStream LinkStream;

/* These are called from the loop, never from inside a link_ function. Each may free the stream. */
typedef struct {
    /* `message` is of the stream's reply type, and lasts until the return. */
    void (*message)(const ProtobufCMessage *message, void *data);
    /* The guest will send no more, but may still read. Only Connect does this. May be NULL. */
    void (*closed)(void *data);
    /* link_stream_is_writable() has become true again after a send. May be NULL. */
    void (*writable)(void *data);
    /* The last call; `error` is NULL for success. The guest's ending comes after all its messages,
     * and so waits out a pause. The loss of the session does not. */
    void (*ended)(const GError *error, void *data);
} LinkStreamHandlers;

/* `reply_type` may be the namesake in tine.v1 of the agent's message. `handlers` must outlive the
 * stream, which holds a reference to the link. */
LinkStream *link_open(Link *link, const Agent__Request *request,
                      const ProtobufCMessageDescriptor *reply_type,
                      const LinkStreamHandlers *handlers, void *data, GError **error);

/* Whether a stream that anybody can cause, such as a forwarded connection, leaves room for calls.
 */
bool link_has_spare_room(Link *link);

/* No handler is called after this. A stream that has not ended is cancelled, which kills the
 * process of an Exec. */
void link_stream_free(LinkStream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LinkStream, link_stream_free)

/* Always takes the message, and queues it if need be, so stop once the stream is not writable.
 * One of more than 256 KiB ends the stream with an error. After the end, this does nothing. */
void link_stream_send(LinkStream *stream, const ProtobufCMessage *message);
bool link_stream_is_writable(LinkStream *stream);

/* Tells the guest, after what is queued, that the host will send no more. */
void link_stream_close(LinkStream *stream);

/* While paused, a stream delivers no message, and the guest soon stops sending on it. */
void link_stream_set_paused(LinkStream *stream, bool paused);
