#include "tests/unit/forward/echo-guest.h"

#include <poll.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "guest-agent/wire/agent.pb-c.h"
#include "guest-agent/wire/session.h"

typedef struct {
    int fd;
    FrameDecoder *decoder;
    Outbox *outbox;
    Session *session;
    GList *channels;
} Guest;

static bool channel_end(Channel *channel, Agent__Code code)
{
    Agent__Status status = AGENT__STATUS__INIT;
    status.code = code;
    channel_send(channel, FRAME_END, &status.base);
    return false;
}

/* Returns whether the channel stays open. */
static bool channel_echo(Channel *channel, const Frame *frame)
{
    if (frame->type == FRAME_CLOSE) {
        channel_send(channel, FRAME_CLOSE, NULL);
        return channel_end(channel, AGENT__CODE__CODE_OK);
    }
    if (frame->type == FRAME_OPEN) {
        Agent__Request *request = frame_unpack(frame, &agent__request__descriptor);
        bool accepted = request->connect->port == ECHO_PORT;
        agent__request__free_unpacked(request, NULL);
        return accepted ? channel_send(channel, FRAME_MESSAGE, NULL)
                        : channel_end(channel, AGENT__CODE__CODE_UNAVAILABLE);
    }
    Agent__Data *data = frame_unpack(frame, &agent__data__descriptor);
    channel_send(channel, FRAME_MESSAGE, &data->base);
    agent__data__free_unpacked(data, NULL);
    return true;
}

static bool channel_serve(Channel *channel)
{
    while (channel_is_writable(channel)) {
        g_autofree OwnedFrame *owned = channel_take(channel);
        if (!owned)
            break;
        if (!channel_echo(channel, &owned->frame))
            return false;
    }
    return channel_state(channel) == CHANNEL_OPEN;
}

static void guest_serve(Guest *guest)
{
    for (Channel *channel; (channel = session_next_changed(guest->session));) {
        if (!g_list_find(guest->channels, channel))
            guest->channels = g_list_prepend(guest->channels, channel);
        if (!channel_serve(channel)) {
            guest->channels = g_list_remove(guest->channels, channel);
            channel_release(channel);
        }
    }
}

static void guest_welcome(Guest *guest, const Frame *frame)
{
    Agent__Hello *hello = frame_unpack(frame, &agent__hello__descriptor);
    Agent__Welcome welcome = AGENT__WELCOME__INIT;
    welcome.protocol = PROTOCOL_VERSION;
    welcome.nonce = hello->nonce;
    outbox_send_handshake(guest->outbox, FRAME_WELCOME, &welcome.base);
    outbox_start(guest->outbox);
    agent__hello__free_unpacked(hello, NULL);
}

static bool guest_read(Guest *guest)
{
    uint8_t bytes[64 * 1024];
    ssize_t size = recv(guest->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size <= 0)
        return size < 0 && errno == EAGAIN;
    Frame frame;
    for (const uint8_t *next = bytes; frame_decode(guest->decoder, &next, bytes + size, &frame);) {
        if (frame.type == FRAME_HELLO)
            guest_welcome(guest, &frame);
        else
            g_assert_true(session_accept(guest->session, &frame));
    }
    return true;
}

static void guest_write_and_wait(Guest *guest)
{
    const uint8_t *bytes;
    size_t size = outbox_peek(guest->outbox, &bytes);
    ssize_t sent = size > 0 ? send(guest->fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
    if (sent > 0)
        outbox_advance(guest->outbox, sent);
    poll(&(struct pollfd){.fd = guest->fd, .events = size > 0 ? POLLIN | POLLOUT : POLLIN}, 1, -1);
}

void *echo_guest_run(void *fd)
{
    Guest guest = {GPOINTER_TO_INT(fd), frame_decoder_new(), .outbox = outbox_new()};
    guest.session = session_new(SESSION_GUEST, guest.outbox);
    while (guest_read(&guest)) {
        guest_serve(&guest);
        guest_write_and_wait(&guest);
    }
    g_list_free_full(guest.channels, (GDestroyNotify)channel_release);
    session_free(guest.session);
    outbox_free(guest.outbox);
    frame_decoder_free(guest.decoder);
    close(guest.fd);
    return NULL;
}
