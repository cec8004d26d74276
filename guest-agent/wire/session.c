/* Every frame of a channel has a sequence number, counted across the whole session. The receiver
 * takes frames only in order and ignores those that it has seen, so after a reconnection the sender
 * can simply repeat all that was not acknowledged.
 *
 * Flow control is by credit, for each channel and direction. Sending a message uses credit, and the
 * receiver gives it back once the channel's owner has taken the message. So a slow reader holds up
 * only its own channel. */
#include "guest-agent/wire/session.h"

#include <endian.h>
#include <string.h>
#include <sys/queue.h>

#include "guest-agent/wire/memory.h"

enum {
    CREDIT_STEP = CHANNEL_WINDOW / 4,
    /* With this much unacknowledged, no channel is writable. */
    OUTBOX_BUSY_COST = 4 * 1024 * 1024,
    /* With this much, the peer is taken to have stopped acknowledging. */
    OUTBOX_MAX_COST = 128 * 1024 * 1024,
};

struct Channel {
    Session *session;
    LIST_ENTRY(Channel) in_open;
    TAILQ_ENTRY(Channel) in_changed;
    bool changed;

    uint32_t id;
    ChannelState state;
    void *owner;
    bool released;

    FrameQueue backlog; /* waits for credit */
    int64_t credit;
    bool closed;

    FrameQueue inbox;
    int64_t peer_credit;
    uint32_t taken_cost; /* not yet given back as credit */
    bool peer_closed;
};

struct Session {
    SessionSide side;
    Outbox *outbox;
    uint32_t expected_sequence;
    uint32_t last_id;
    LIST_HEAD(, Channel) open;
    size_t open_count;
    TAILQ_HEAD(, Channel) changed;
};

Session *session_new(SessionSide side, Outbox *outbox)
{
    Session *session = allocated(calloc(1, sizeof *session));
    session->side = side;
    session->outbox = outbox;
    TAILQ_INIT(&session->changed);
    return session;
}

void session_free(Session *session)
{
    session_restart(session);
    free(session);
}

void channel_mark_changed(Channel *channel)
{
    if (channel->changed || channel->released)
        return;
    channel->changed = true;
    TAILQ_INSERT_TAIL(&channel->session->changed, channel, in_changed);
}

static void channel_unmark_changed(Channel *channel)
{
    if (channel->changed)
        TAILQ_REMOVE(&channel->session->changed, channel, in_changed);
    channel->changed = false;
}

Channel *session_next_changed(Session *session)
{
    Channel *channel = TAILQ_FIRST(&session->changed);
    if (channel)
        channel_unmark_changed(channel);
    return channel;
}

bool session_has_changed(const Session *session)
{
    return !TAILQ_EMPTY(&session->changed);
}

static Channel *channel_new(Session *session, uint32_t id)
{
    Channel *channel = allocated(malloc(sizeof *channel));
    *channel = (Channel){
        .session = session,
        .id = id,
        .credit = CHANNEL_WINDOW,
        .peer_credit = CHANNEL_WINDOW,
    };
    LIST_INSERT_HEAD(&session->open, channel, in_open);
    session->open_count++;
    return channel;
}

static Channel *session_find(Session *session, uint32_t id)
{
    Channel *channel = LIST_FIRST(&session->open);
    while (channel && channel->id != id)
        channel = LIST_NEXT(channel, in_open);
    return channel;
}

/* Takes an open channel out of the session, and frees it if its owner has let go. */
static void channel_leave(Channel *channel, ChannelState state)
{
    LIST_REMOVE(channel, in_open);
    channel->session->open_count--;
    channel->state = state;
    frame_queue_clear(&channel->backlog);
    if (state != CHANNEL_ENDED || channel->released)
        frame_queue_clear(&channel->inbox);
    if (channel->released)
        free(channel);
    else
        channel_mark_changed(channel);
}

void session_restart(Session *session)
{
    for (Channel *channel = LIST_FIRST(&session->open), *next; channel; channel = next) {
        next = LIST_NEXT(channel, in_open);
        channel_leave(channel, CHANNEL_LOST);
    }
    session->expected_sequence = 0;
    outbox_clear(session->outbox);
}

/* Moves as much of the backlog to the outbox as credit allows. A released channel is freed once its
 * backlog is empty. */
static void channel_flush(Channel *channel)
{
    while (channel->backlog.first) {
        const Frame *frame = &channel->backlog.first->frame;
        if (frame->type == FRAME_MESSAGE) {
            if (channel->credit <= 0)
                return;
            channel->credit -= (int64_t)frame_cost(frame);
        }
        outbox_push(channel->session->outbox, frame_queue_pop(&channel->backlog));
    }
    if (channel->released)
        channel_leave(channel, CHANNEL_ENDED);
}

static void channel_deliver(Channel *channel, const Frame *frame)
{
    frame_queue_push(&channel->inbox, owned_frame_copy(frame));
    channel_mark_changed(channel);
}

static bool accept_credit(Channel *channel, const Frame *frame)
{
    uint32_t amount;
    if (frame->size != sizeof amount)
        return false;
    memcpy(&amount, frame->payload, sizeof amount);
    channel->credit += le32toh(amount);
    if (channel->credit > CHANNEL_WINDOW)
        return false;
    channel_mark_changed(channel);
    channel_flush(channel);
    return true;
}

static bool accept_on_channel(Channel *channel, const Frame *frame)
{
    switch (frame->type) {
    case FRAME_MESSAGE:
        if (channel->peer_closed || channel->peer_credit <= 0)
            return false;
        channel->peer_credit -= (int64_t)frame_cost(frame);
        channel_deliver(channel, frame);
        return true;
    case FRAME_CREDIT:
        return accept_credit(channel, frame);
    case FRAME_CLOSE:
        if (channel->peer_closed || frame->size > 0)
            return false;
        channel->peer_closed = true;
        channel_deliver(channel, frame);
        return true;
    case FRAME_END:
        if (channel->session->side != SESSION_HOST)
            return false;
        channel_deliver(channel, frame);
        channel_leave(channel, CHANNEL_ENDED);
        return true;
    case FRAME_CANCEL:
        if (channel->session->side != SESSION_GUEST)
            return false;
        channel_leave(channel, CHANNEL_CANCELLED);
        return true;
    default:
        return true; /* from a later protocol */
    }
}

static bool accept_ack(Session *session, const Frame *frame)
{
    bool was_busy = outbox_cost(session->outbox) >= OUTBOX_BUSY_COST;
    if (!outbox_acknowledge(session->outbox, frame->sequence))
        return false;
    if (was_busy)
        for (Channel *each = LIST_FIRST(&session->open); each; each = LIST_NEXT(each, in_open))
            channel_mark_changed(each);
    return true;
}

bool session_accept(Session *session, const Frame *frame)
{
    if (frame->type == FRAME_ACK)
        return accept_ack(session, frame);
    if (frame->type < FRAME_OPEN || (int32_t)(frame->sequence - session->expected_sequence) < 0)
        return true; /* from a later protocol, or sent again */
    if (frame->sequence != session->expected_sequence ||
        outbox_cost(session->outbox) > OUTBOX_MAX_COST)
        return false;
    session->expected_sequence++;
    outbox_note_arrival(session->outbox, frame);

    Channel *channel = session_find(session, frame->stream);
    if (frame->type != FRAME_OPEN)
        return !channel || accept_on_channel(channel, frame); /* it may have crossed our ending */
    if (channel || session->side != SESSION_GUEST)
        return false;
    channel_deliver(channel_new(session, frame->stream), frame);
    return true;
}

size_t session_count_open(const Session *session)
{
    return session->open_count;
}

Channel *session_open(Session *session, OwnedFrame *request)
{
    if (session->open_count >= SESSION_CHANNELS_MAX ||
        outbox_cost(session->outbox) > OUTBOX_MAX_COST / 2) {
        free(request);
        return NULL;
    }
    do
        request->frame.stream = ++session->last_id;
    while (session_find(session, session->last_id));
    outbox_push(session->outbox, request);
    return channel_new(session, session->last_id);
}

ChannelState channel_state(const Channel *channel)
{
    return channel->state;
}

void channel_set_owner(Channel *channel, void *owner)
{
    channel->owner = owner;
}

void *channel_owner(const Channel *channel)
{
    return channel->owner;
}

OwnedFrame *channel_take(Channel *channel)
{
    OwnedFrame *owned = frame_queue_pop(&channel->inbox);
    if (!owned || owned->frame.type != FRAME_MESSAGE || channel->state != CHANNEL_OPEN)
        return owned;

    channel->taken_cost += frame_cost(&owned->frame);
    if (channel->taken_cost >= CREDIT_STEP) {
        const uint32_t amount = htole32(channel->taken_cost);
        const Frame credit = {
            .type = FRAME_CREDIT,
            .stream = channel->id,
            .size = sizeof amount,
            .payload = (const uint8_t *)&amount,
        };
        outbox_push(channel->session->outbox, owned_frame_copy(&credit));
        channel->peer_credit += channel->taken_cost;
        channel->taken_cost = 0;
    }
    return owned;
}

bool channel_send(Channel *channel, FrameType type, const ProtobufCMessage *message)
{
    if (channel->state != CHANNEL_OPEN || (channel->closed && type != FRAME_END))
        return true;
    OwnedFrame *owned = owned_frame_pack(type, channel->id, message);
    if (!owned)
        return false;
    channel->closed = type != FRAME_MESSAGE;
    frame_queue_push(&channel->backlog, owned);
    channel_flush(channel);
    return true;
}

bool channel_is_writable(const Channel *channel)
{
    return channel->state == CHANNEL_OPEN && channel->credit > 0 &&
           outbox_cost(channel->session->outbox) < OUTBOX_BUSY_COST;
}

void channel_release(Channel *channel)
{
    channel_unmark_changed(channel);
    channel->released = true;
    if (channel->state != CHANNEL_OPEN) {
        frame_queue_clear(&channel->inbox);
        free(channel);
    } else if (channel->session->side == SESSION_HOST) {
        outbox_push(channel->session->outbox, owned_frame_pack(FRAME_CANCEL, channel->id, NULL));
        channel_leave(channel, CHANNEL_CANCELLED);
    } else {
        channel_flush(channel);
    }
}
