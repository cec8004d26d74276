/* A server's WebSocket frames, on their way to the guest with the values taken out. No I/O. */
#pragma once

#include "engine/network/secrets/http/mask.h"

/* A zeroed one is before the first frame. */
typedef struct {
    uint64_t left;    /* of this frame's payload */
    bool is_fragment; /* so its header was not passed on */
    bool ends_message;
    uint8_t opcode; /* for the next fragment that the guest gets */
} Frames;

/* Moves what it can from `server` to `guest`. `content` holds what waits in between. */
void frames_relay(Frames *frames, const Mask *mask, ByteQueue *server, Unmasked *content,
                  ByteQueue *guest, MoreInput more);
