#include "engine/operations/replay/bridge.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "cow-store/base/scope.h"
#include "engine/operations/replay/flow.h"
#include "engine/operations/replay/log.h"
#include "guest-agent/wire/parcel.h"

enum {
    LOG_CHECK_INTERVAL_MS = 200
};

struct Bridge {
    Link *link;
    Rig *rig;
    GThread *thread;
    Flow inward, outward;
    FrameDecoder *decoder;

    pthread_mutex_t lock;
    Cue cue;
};

static void note_frame(Bridge *bridge, const Frame *frame)
{
    LOCK_SCOPE(&bridge->lock);
    if (frame->type == FRAME_HELLO) {
        Agent__Hello *hello = frame_unpack(frame, &agent__hello__descriptor);
        bridge->cue.nonce = hello->nonce;
        agent__hello__free_unpacked(hello, NULL);
    } else if (frame->type == FRAME_OPEN) {
        Agent__Request *request = frame_unpack(frame, &agent__request__descriptor);
        if (request && request->kind_case == AGENT__REQUEST__KIND_EXEC)
            bridge->cue.stream = frame->stream;
        agent__request__free_unpacked(request, NULL);
    }
}

static bool carry(Bridge *bridge)
{
    struct pollfd watches[] = {flow_watch(&bridge->inward), flow_watch(&bridge->outward)};
    poll(watches, G_N_ELEMENTS(watches), LOG_CHECK_INTERVAL_MS);
    size_t fresh;
    if (!flow_advance(&bridge->outward, &fresh) || !flow_advance(&bridge->inward, &fresh))
        return false;
    const uint8_t *input = bridge->inward.bytes;
    for (Frame frame; frame_decode(bridge->decoder, &input, bridge->inward.bytes + fresh, &frame);)
        note_frame(bridge, &frame);
    /* A guest that reads nothing would hide the end of the link behind a full pipe. */
    struct pollfd link = {.fd = bridge->inward.from};
    return poll(&link, 1, 0) <= 0;
}

static void *bridge_run(void *data)
{
    Bridge *bridge = data;
    for (struct stat status; carry(bridge);)
        if (fstat(bridge->rig->log_fd, &status) == 0 && status.st_size > LOG_MAX_BYTES)
            link_detach(bridge->link, "the run is too long: its log has passed 512M");
    return NULL;
}

static void on_machine_event(MachineEnd end, const char *stall, void *data)
{
    link_detach(data, end == MACHINE_RUNNING ? stall : machine_describe_end(end));
}

Bridge *bridge_new(Link *link, Rig *rig, GError **error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) {
        fail_errno(error, "cannot make a socket for the agent");
        return NULL;
    }
    Bridge *bridge = g_new(Bridge, 1);
    *bridge = (Bridge){
        .link = link,
        .rig = rig,
        .inward = {.from = ends[0], .to = rig->to_agent_fd},
        .outward = {.from = rig->from_agent_fd, .to = ends[0]},
        .decoder = frame_decoder_new(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    link_attach(link, ends[1], LINK_NEW_SESSION);
    machine_watch(rig->process->machine, on_machine_event, link);
    bridge->thread = g_thread_new("bridge", bridge_run, bridge);
    return bridge;
}

void bridge_free(Bridge *bridge)
{
    machine_watch(bridge->rig->process->machine, NULL, NULL);
    link_detach(bridge->link, "the recording has ended");
    shutdown(bridge->inward.from, SHUT_RDWR);
    g_thread_join(bridge->thread);
    close(bridge->inward.from);
    frame_decoder_free(bridge->decoder);
    g_free(bridge);
}

Cue bridge_cue(Bridge *bridge)
{
    LOCK_SCOPE(&bridge->lock);
    return bridge->cue;
}
