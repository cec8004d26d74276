/* Hands a client's bytes to a server's HTTP/2 session, but for one kind of frame.
 *
 * gRPC's C++ core, and so grpcio, resets a call that ends while its headers are still queued, and
 * then never sends them. HTTP/2 forbids resetting a stream that was never opened, and nghttp2
 * answers by ending the connection with all its other calls. So such a frame is given a type that
 * means nothing, which a session must ignore. */
#pragma once

#include <nghttp2/nghttp2.h>
#include <stdbool.h>

enum {
    FRAME_HEAD_BYTES = 9
};

typedef struct {
    size_t passing_bytes; /* that are yet to come before the next frame */
    size_t head_bytes;
    uint8_t head[FRAME_HEAD_BYTES];
    uint32_t newest_stream;
} Intake;

#define INTAKE_INIT ((Intake){.passing_bytes = NGHTTP2_CLIENT_MAGIC_LEN})

/* False if the session cannot go on. */
bool intake_feed(Intake *intake, nghttp2_session *session, const uint8_t *bytes, size_t size);
