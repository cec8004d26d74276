#include "grpc-api/transport/intake.h"

#include <glib.h>

enum {
    TYPE_AT = 3,
    STREAM_AT = 5,
    TYPE_UNASSIGNED = 0xff,
};

static uint32_t number_at(const uint8_t *bytes)
{
    uint32_t number;
    memcpy(&number, bytes, sizeof number);
    return GUINT32_FROM_BE(number);
}

static bool head_pass(Intake *intake, nghttp2_session *session)
{
    uint8_t *head = intake->head;
    uint32_t stream = number_at(head + STREAM_AT) & INT32_MAX;
    if (head[TYPE_AT] == NGHTTP2_HEADERS)
        intake->newest_stream = MAX(intake->newest_stream, stream);
    else if (head[TYPE_AT] == NGHTTP2_RST_STREAM && stream > intake->newest_stream)
        head[TYPE_AT] = TYPE_UNASSIGNED;

    intake->passing_bytes = number_at(head) >> 8;
    intake->head_bytes = 0;
    return nghttp2_session_mem_recv(session, head, FRAME_HEAD_BYTES) >= 0;
}

bool intake_feed(Intake *intake, nghttp2_session *session, const uint8_t *bytes, size_t size)
{
    for (size_t taken; size > 0; bytes += taken, size -= taken) {
        if (intake->passing_bytes > 0) {
            taken = MIN(size, intake->passing_bytes);
            intake->passing_bytes -= taken;
            if (nghttp2_session_mem_recv(session, bytes, taken) < 0)
                return false;
        } else {
            taken = MIN(size, FRAME_HEAD_BYTES - intake->head_bytes);
            memcpy(intake->head + intake->head_bytes, bytes, taken);
            intake->head_bytes += taken;
            if (intake->head_bytes == FRAME_HEAD_BYTES && !head_pass(intake, session))
                return false;
        }
    }
    return true;
}
