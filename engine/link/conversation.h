/* A stream for a worker thread, which reads as straight-line code. Calls block until the guest is
 * ready, the session is lost or the task is cancelled. One thread at a time may call. */
#pragma once

#include "engine/link/link.h"

typedef struct Conversation Conversation;

/* `link` and `task` must outlive it. */
Conversation *conversation_open(Link *link, const Agent__Request *request,
                                const ProtobufCMessageDescriptor *reply_type, Task *task,
                                GError **error);

/* One that has not ended is cancelled, which kills the process of an Exec. */
void conversation_free(Conversation *conversation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Conversation, conversation_free)

/* Waits for room. If the guest has ended the stream, fails with its reason. */
bool conversation_send(Conversation *conversation, const ProtobufCMessage *message, GError **error);

/* Waits for a message, which lasts until the next call. It is NULL once the stream has ended well.
 */
bool conversation_receive(Conversation *conversation, const void **message, GError **error);

/* Closes, and waits for the end. Messages are dropped. */
bool conversation_finish(Conversation *conversation, GError **error);
