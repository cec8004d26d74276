/* libslirp speaks the TCP. It has no hook on connect and no way to end one connection, so each
 * connection has a Slirp of its own, which is small and is simply freed.
 *
 * That Slirp is `restricted`: it opens no socket, but for one forward, from the address that the
 * guest called to the placeholder socket. When the handshake is over it connects there, and
 * announces the new descriptor. At that moment the real socket is put in the descriptor's place.
 * From then on libslirp reads and writes the real socket, so backpressure and half-close need no
 * relay.
 *
 * libslirp is kept from the socket's errors. It would drop the data that came before some, and pass
 * others off as an orderly end. So a socket that has failed is read until it is empty, and libslirp
 * is then shown an end. Its FIN marks the last of the data, and the guest gets a reset instead.
 *
 * Sequence numbers are followed from outside, to tell when a connection is idle or over. */
#include "engine/network/gateway/stack.h"

#include <fcntl.h>
#include <libslirp.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "cow-store/base/scope.h"
#include "engine/host/io/tcp-socket.h"
#include "engine/network/gateway/watch.h"

#if !SLIRP_CHECK_VERSION(4, 9, 0)
#define slirp_pollfds_fill_socket slirp_pollfds_fill
#endif

enum {
    /* libslirp asks for about this, to retransmit, and for far less while it owes an ACK. */
    TICK_MS = 500,
    /* A guest that has closed its socket forgets it after a minute, and tells nobody. */
    ORPHAN_CHECK_MS = 75 * 1000,
    NEVER = INT_MAX,
    /* Several windows of full segments. */
    UNACKNOWLEDGED_LIMIT = 256,
};

/* What one end has sent, and what the other has said of it. */
typedef struct {
    uint32_t next;
    uint32_t acknowledged;
    uint16_t window;
    bool closed;
} Progress;

struct Stack {
    GatewayContext *context;
    Tuple tuple;
    Slirp *slirp;
    FrameSink to_slirp;
    int fd;
    int slirp_fd;          /* the same socket, and -1 until the handshake is over */
    SharedEnd *shared_end; /* NULL unless the socket leads to the interceptor */
    bool socket_failed;
    bool drained; /* the socket failed, and libslirp has sent all that came before */
    Progress from_guest;
    Progress to_guest;
    unsigned unacknowledged; /* segments given to libslirp since it last acknowledged all */
    bool broke;

    Watch *watch;
    int wanted_events; /* these two are SLIRP_POLL_* */
    int ready_events;
    int timer_ms;

    StackEndFunc ended;
    void *data;
};

static bool sequence_is_after(uint32_t one, uint32_t other)
{
    return (int32_t)(one - other) > 0;
}

static void sequence_advance(uint32_t *number, uint32_t to)
{
    if (sequence_is_after(to, *number))
        *number = to;
}

static void progress_note_sent(Progress *progress, const Packet *segment)
{
    sequence_advance(&progress->next, packet_sequence_end(segment));
    progress->closed |= segment->tcp.flags & TH_FIN;
}

static void progress_note_reply(Progress *progress, const Packet *segment)
{
    sequence_advance(&progress->acknowledged, segment->tcp.acknowledged);
    progress->window = segment->tcp.window;
}

static bool progress_is_over(const Progress *progress)
{
    return progress->closed && progress->acknowledged == progress->next;
}

static bool stack_is_closed(const Stack *stack)
{
    return progress_is_over(&stack->from_guest) && progress_is_over(&stack->to_guest);
}

/* A write consumes the socket's pending error, after which only the hang-up shows the failure. */
static void stack_check_socket(Stack *stack, GIOCondition ready)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    bool hung_up = ready & G_IO_HUP;
    if (ready & G_IO_ERR || (stack->shared_end && *stack->shared_end != CONNECTION_END_ORDERLY) ||
        (hung_up && stack->wanted_events & SLIRP_POLL_OUT))
        stack->socket_failed = true;
    else if (hung_up && !stack->from_guest.closed)
        stack->socket_failed |= getpeername(stack->fd, (struct sockaddr *)&peer, &size) < 0;
}

/* Whether libslirp's FIN is due to a failure of the socket, perhaps one that it has just hit. */
static bool stack_fin_is_failure(Stack *stack)
{
    if (stack->to_guest.closed)
        return false;
    struct pollfd socket = {.fd = stack->fd};
    if (poll(&socket, 1, 0) >= 0)
        stack_check_socket(stack, (GIOCondition)socket.revents);
    return stack->socket_failed;
}

/* libslirp's calls */

static ssize_t on_slirp_frame(const void *frame, size_t size, void *data)
{
    Stack *stack = data;
    Packet segment;
    if (!packet_parse(frame, size, TO_GUEST, &segment) || segment.kind != PACKET_TCP)
        return (ssize_t)size;

    bool hides_end = segment.tcp.flags & TH_FIN && stack_fin_is_failure(stack);
    if (hides_end) {
        segment.tcp.flags &= ~TH_FIN;
        stack->drained = true;
    }
    stack->broke |= segment.tcp.flags & TH_RST;
    if (segment.tcp.flags & TH_SYN)
        stack->to_guest.next = stack->to_guest.acknowledged = segment.tcp.sequence;
    progress_note_sent(&stack->to_guest, &segment);
    progress_note_reply(&stack->from_guest, &segment);
    if (stack->from_guest.acknowledged == stack->from_guest.next)
        stack->unacknowledged = 0;
    if (hides_end)
        packet_write_tcp(&stack->context->to_guest, TO_GUEST, &segment);
    else
        stack->context->to_guest.write(frame, size, stack->context->to_guest.data);
    return (ssize_t)size;
}

static void on_slirp_opened(int fd, void *data)
{
    Stack *stack = data;
    network_thread_drain_placeholder(stack->context->thread);
    stack->broke |= dup3(stack->fd, fd, O_CLOEXEC) < 0;
    stack->slirp_fd = fd;
}

static void on_slirp_closing(int fd, void *data)
{
    Stack *stack = data;
    stack->broke = true;
}

static int64_t on_slirp_clock(void *data)
{
    return g_get_monotonic_time() * 1000;
}

static void on_slirp_error(const char *message, void *data)
{
    Stack *stack = data;
    stack->broke = true;
}

/* It asks to be polled, which follows every call into it anyway. */
static void on_slirp_notify(void *data)
{
}

static int on_slirp_add_poll(int fd, int events, void *data)
{
    Stack *stack = data;
    stack->wanted_events = events;
    return 0;
}

static int on_slirp_get_revents(int index, void *data)
{
    const Stack *stack = data;
    return stack->ready_events;
}

/* Waiting */

/* libslirp would tick for as long as it has a connection. It need not while that is idle. */
static int stack_choose_delay_ms(const Stack *stack, uint32_t slirp_delay_ms)
{
    const Progress *sent = &stack->to_guest;
    if (slirp_delay_ms < TICK_MS / 2)
        return (int)slirp_delay_ms;
    if (sent->acknowledged != sent->next || (!sent->closed && sent->window < PACKET_SEGMENT_LIMIT))
        return TICK_MS;
    return stack->from_guest.closed && !sent->closed ? ORPHAN_CHECK_MS : NEVER;
}

static void stack_watch(Stack *stack)
{
    uint32_t slirp_delay_ms = UINT32_MAX;
    stack->wanted_events = 0;
    slirp_pollfds_fill_socket(stack->slirp, &slirp_delay_ms, on_slirp_add_poll, stack);

    bool reads = (stack->wanted_events & SLIRP_POLL_IN) && !nic_is_congested(stack->context->nic);
    bool writes = (stack->wanted_events & SLIRP_POLL_OUT) && !stack->socket_failed;
    watch_set_fd(stack->watch, stack->fd, (reads ? G_IO_IN : 0) | (writes ? G_IO_OUT : 0));

    int delay_ms = stack_choose_delay_ms(stack, slirp_delay_ms);
    if (delay_ms < stack->timer_ms) {
        stack->timer_ms = delay_ms;
        watch_set_timer(stack->watch, delay_ms);
    }
}

static bool stack_is_done(const Stack *stack)
{
    return stack_is_closed(stack) && !(stack->wanted_events & SLIRP_POLL_OUT);
}

static void stack_send_empty(Stack *stack, uint8_t flags, uint32_t sequence)
{
    const Packet segment = {
        .tuple = stack->tuple,
        .tcp = {flags, sequence, stack->from_guest.acknowledged, stack->from_guest.window},
    };
    packet_write_tcp(&stack->context->to_guest, TO_GUEST, &segment);
}

/* A guest that writes and does not read would wait for ever, so it loses what it has no room for.
 */
static bool stack_reset_is_due(const Stack *stack)
{
    const Progress *sent = &stack->to_guest;
    bool is_delivered = (stack->drained || sent->closed) && sent->acknowledged == sent->next;
    bool is_stuck = stack->wanted_events & SLIRP_POLL_OUT && sent->window < PACKET_SEGMENT_LIMIT;
    return stack->socket_failed && (is_delivered || is_stuck);
}

static void stack_update(Stack *stack)
{
    stack_watch(stack);
    if (stack_reset_is_due(stack) && !stack_is_done(stack)) {
        stack_send_empty(stack, TH_RST | TH_ACK, stack->to_guest.next);
        stack->broke = true;
    }
    if (stack->broke || stack_is_done(stack))
        stack->ended(!stack_is_closed(stack), stack->data);
}

/* Replaces libslirp's socket with one that reads as an orderly end of file. */
static void stack_show_end(Stack *stack)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) {
        stack->broke = true;
        return;
    }
    stack->broke |= dup3(ends[0], stack->slirp_fd, O_CLOEXEC) < 0;
    close(ends[0]);
    close(ends[1]);
}

static void on_ready(GIOCondition ready, void *data)
{
    Stack *stack = data;
    /* A socket that still exists takes this for a keep-alive. Otherwise the guest sends a reset. */
    if (!ready && stack->timer_ms == ORPHAN_CHECK_MS)
        stack_send_empty(stack, TH_ACK, stack->to_guest.next - 1);
    if (!watch_has_timer(stack->watch))
        stack->timer_ms = NEVER;

    /* It is told only of what it asked for: it would answer a hang-up by reading, room or none. */
    stack_check_socket(stack, ready);
    int possible = (ready & ~G_IO_OUT ? SLIRP_POLL_IN : 0) |
                   (ready & ~G_IO_IN && !stack->socket_failed ? SLIRP_POLL_OUT : 0);
    stack->ready_events = possible & stack->wanted_events;
    if (stack->socket_failed && stack->ready_events & SLIRP_POLL_IN &&
        recv(stack->fd, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) <= 0)
        stack_show_end(stack);
    slirp_pollfds_poll(stack->slirp, stack->broke, on_slirp_get_revents, stack);
    stack_update(stack);
}

void stack_resume(Stack *stack)
{
    stack_watch(stack);
}

/* From the guest */

static void on_frame_for_slirp(const uint8_t *frame, size_t size, void *data)
{
    Stack *stack = data;
    slirp_input(stack->slirp, frame, (int)size);
}

/* libslirp keeps a whole buffer for each segment that comes early, be it of one byte. The NIC does
 * not reorder, so all that is beyond a gap or the window is emptied, for the guest to send again.
 * A segment that libslirp drops opens a gap that cannot be seen from here, so what may pile up
 * behind one is counted too. */
static Packet stack_trim(const Stack *stack, const Packet *segment)
{
    const Progress *progress = &stack->from_guest;
    Packet trimmed = *segment;
    bool piles_up = stack->unacknowledged >= UNACKNOWLEDGED_LIMIT &&
                    sequence_is_after(segment->tcp.sequence, progress->acknowledged);
    if (piles_up || sequence_is_after(segment->tcp.sequence, progress->next) ||
        sequence_is_after(segment->tcp.sequence + segment->size,
                          progress->acknowledged + progress->window)) {
        trimmed.size = 0;
        trimmed.tcp.flags &= ~TH_FIN;
        trimmed.tcp.sequence = progress->next;
    }
    return trimmed;
}

void stack_input(Stack *stack, const Packet *segment)
{
    if (!(segment->tcp.flags & TH_ACK) ||
        sequence_is_after(segment->tcp.acknowledged, stack->to_guest.next))
        return;
    Packet trimmed = stack_trim(stack, segment);
    if (stack->unacknowledged < UNACKNOWLEDGED_LIMIT &&
        (trimmed.size > 0 || trimmed.tcp.flags & TH_FIN))
        stack->unacknowledged++;
    progress_note_sent(&stack->from_guest, &trimmed);
    progress_note_reply(&stack->to_guest, &trimmed);

    /* On the very last ACK, libslirp would throw away what it has yet to write to the socket. */
    if (!stack_is_closed(stack))
        packet_write_tcp(&stack->to_slirp, FROM_GUEST, &trimmed);
    stack->broke |= stack->slirp_fd < 0 && stack->to_guest.closed; /* libslirp failed to connect */
    stack_update(stack);
}

Stack *stack_new(GatewayContext *context, const Packet *syn, int fd, SharedEnd *shared_end,
                 StackEndFunc ended, void *data)
{
    static const SlirpCb callbacks = {
        .send_packet = on_slirp_frame,
        .guest_error = on_slirp_error,
        .clock_get_ns = on_slirp_clock,
        .register_poll_fd = on_slirp_opened,
        .unregister_poll_fd = on_slirp_closing,
        .notify = on_slirp_notify,
    };
    /* Its network is 0.0.0.0/0, since a forward must lie inside it. */
    const SlirpConfig config = {
        .version = 4,
        .restricted = true,
        .in_enabled = true,
        .vhost = {htonl(GATEWAY_V4)},
        .disable_host_loopback = true,
        .disable_dns = true,
        .disable_dhcp = true,
    };
    Stack *stack = g_new(Stack, 1);
    *stack = (Stack){
        .context = context,
        .tuple = syn->tuple,
        .to_slirp = {on_frame_for_slirp, stack},
        .fd = fd,
        .shared_end = shared_end,
        .slirp_fd = -1,
        .from_guest = {.next = packet_sequence_end(syn), .acknowledged = syn->tcp.sequence},
        .watch = watch_new(context->loop, on_ready, stack),
        .timer_ms = NEVER,
        .ended = ended,
        .data = data,
    };
    stack->slirp = slirp_new(&config, &callbacks, stack);
    slirp_add_unix(stack->slirp, network_thread_placeholder_path(context->thread),
                   &(struct in_addr){htonl(syn->tuple.address)}, syn->tuple.port);
    slirp_pollfds_poll(stack->slirp, false, on_slirp_get_revents, stack); /* sets its clock */
    packet_write_arp(&stack->to_slirp, FROM_GUEST, GUEST_V4);
    packet_write_tcp(&stack->to_slirp, FROM_GUEST, syn);
    stack_watch(stack);
    return stack;
}

void stack_free(Stack *stack)
{
    watch_free(stack->watch);
    if (stack->shared_end && *stack->shared_end == CONNECTION_END_ORDERLY && !stack_is_done(stack))
        *stack->shared_end = CONNECTION_END_ABORTED;
    slirp_cleanup(stack->slirp);
    if (stack_is_done(stack))
        close(stack->fd);
    else
        tcp_socket_reset(stack->fd);
    g_free(stack);
}
