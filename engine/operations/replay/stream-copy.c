#include "engine/operations/replay/stream-copy.h"

#include <errno.h>
#include <unistd.h>

struct pollfd stream_copy_watch(const StreamCopy *copy)
{
    return copy->start < copy->end ? (struct pollfd){.fd = copy->to, .events = POLLOUT}
                                   : (struct pollfd){.fd = copy->from, .events = POLLIN};
}

static bool must_wait(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR);
}

bool stream_copy_advance(StreamCopy *copy, size_t *fresh)
{
    *fresh = 0;
    if (copy->start == copy->end) {
        ssize_t size = read(copy->from, copy->bytes, sizeof copy->bytes);
        if (size <= 0)
            return must_wait(size);
        copy->start = 0;
        *fresh = copy->end = size;
    }
    ssize_t written = write(copy->to, copy->bytes + copy->start, copy->end - copy->start);
    if (written < 0)
        return must_wait(written);
    copy->start += written;
    return true;
}
