#include "engine/link/conversation.h"

#include "engine/link/link-private.h"
#include "engine/link/reply.h"

struct Conversation {
    Link *link;
    Task *task;
    Channel *channel;
    Observation *observation;
    const ProtobufCMessageDescriptor *reply_type;
    ProtobufCMessage *latest;
};

Conversation *conversation_open(Link *link, const Agent__Request *request,
                                const ProtobufCMessageDescriptor *reply_type, Task *task,
                                GError **error)
{
    LOCK_SCOPE(&link->mutex);
    Channel *channel = link_open_channel(link, request, error);
    if (!channel)
        return NULL;
    Conversation *conversation = g_new(Conversation, 1);
    *conversation =
        (Conversation){link, task, channel, observation_begin(link, request), reply_type, NULL};
    return conversation;
}

void conversation_free(Conversation *conversation)
{
    g_autoptr(GError) cancelled = NULL;
    fail(&cancelled, TINE_ERROR_CANCELLED, "the call was cancelled");
    observation_end(&conversation->observation, cancelled);
    protobuf_c_message_free_unpacked(conversation->latest, NULL);

    LOCK_SCOPE(&conversation->link->mutex);
    channel_release(conversation->channel);
    link_wake(conversation->link);
    g_free(conversation);
}

/* With the mutex. */
static bool check_session(const Conversation *conversation, GError **error)
{
    if (channel_state(conversation->channel) == CHANNEL_LOST)
        return fail(error, TINE_ERROR_UNAVAILABLE, "%s", conversation->link->loss);
    return task_check(conversation->task, error);
}

/* Sets `*has_ended` instead of sending, if it has. */
static bool send_when_writable(Conversation *conversation, const ProtobufCMessage *message,
                               bool *has_ended, GError **error)
{
    Channel *channel = conversation->channel;
    LOCK_SCOPE(&conversation->link->mutex);
    while (check_session(conversation, error)) {
        *has_ended = channel_state(channel) != CHANNEL_OPEN;
        if (*has_ended)
            return true;
        if (channel_is_writable(channel)) {
            link_wake(conversation->link);
            return channel_send(channel, FRAME_MESSAGE, message) ||
                   fail(error, TINE_ERROR_INVALID, "a message is too large for a VM");
        }
        link_await_news(conversation->link, G_MAXINT64);
    }
    return false;
}

bool conversation_send(Conversation *conversation, const ProtobufCMessage *message, GError **error)
{
    bool has_ended = false;
    observation_send(conversation->observation, message);
    if (!send_when_writable(conversation, message, &has_ended, error))
        return false;
    return !has_ended || (conversation_finish(conversation, error) &&
                          fail(error, TINE_ERROR_FAILED, "the VM's agent ended the call early"));
}

/* Tells the guest that the host will send no more. */
static void conversation_close(Conversation *conversation)
{
    LOCK_SCOPE(&conversation->link->mutex);
    channel_send(conversation->channel, FRAME_CLOSE, NULL);
    link_wake(conversation->link);
}

static Parcel *take_parcel(Conversation *conversation, GError **error)
{
    LOCK_SCOPE(&conversation->link->mutex);
    while (check_session(conversation, error)) {
        g_autofree Parcel *parcel = channel_take(conversation->channel);
        if (!parcel) {
            link_await_news(conversation->link, G_MAXINT64);
        } else if (parcel->frame.type != FRAME_CLOSE) {
            link_wake(conversation->link); /* to send the credit */
            return g_steal_pointer(&parcel);
        }
    }
    return NULL;
}

bool conversation_receive(Conversation *conversation, const void **message, GError **error)
{
    protobuf_c_message_free_unpacked(g_steal_pointer(&conversation->latest), NULL);
    *message = NULL;
    g_autofree Parcel *parcel = take_parcel(conversation, error);
    if (!parcel)
        return false;
    if (parcel->frame.type == FRAME_END) {
        GError *failure = NULL;
        bool succeeded = reply_check_status(&parcel->frame, &failure);
        observation_end(&conversation->observation, failure);
        if (!succeeded)
            g_propagate_error(error, failure);
        return succeeded;
    }
    *message = conversation->latest = reply_unpack(&parcel->frame, conversation->reply_type, error);
    if (*message)
        observation_receive(conversation->observation, &parcel->frame);
    return *message != NULL;
}

bool conversation_finish(Conversation *conversation, GError **error)
{
    conversation_close(conversation);
    const void *message;
    do
        if (!conversation_receive(conversation, &message, error))
            return false;
    while (message);
    return true;
}
