#include "engine/operations/replay/flow.h"

#include <errno.h>
#include <unistd.h>

struct pollfd flow_watch(const Flow *flow)
{
    return flow->start < flow->end ? (struct pollfd){.fd = flow->to, .events = POLLOUT}
                                   : (struct pollfd){.fd = flow->from, .events = POLLIN};
}

static bool must_wait(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR);
}

bool flow_advance(Flow *flow, size_t *fresh)
{
    *fresh = 0;
    if (flow->start == flow->end) {
        ssize_t size = read(flow->from, flow->bytes, sizeof flow->bytes);
        if (size <= 0)
            return must_wait(size);
        flow->start = 0;
        *fresh = flow->end = size;
    }
    ssize_t written = write(flow->to, flow->bytes + flow->start, flow->end - flow->start);
    if (written < 0)
        return must_wait(written);
    flow->start += written;
    return true;
}
