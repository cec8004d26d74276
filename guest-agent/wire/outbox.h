/* One side's send queue. Numbered frames are kept until they are acknowledged, so that they can be
 * sent again on a new connection. Handshake frames (Hello, Welcome and Reset) have no number, and
 * go first. It does no I/O and takes no lock. */
#pragma once

#include "guest-agent/wire/frame.h"

typedef struct Outbox Outbox;

/* Starts stopped. */
Outbox *outbox_new(void);
void outbox_free(Outbox *outbox);

/* Drops everything, stops, and numbers from 0 again. */
void outbox_clear(Outbox *outbox);

/* Sends only handshake frames, and abandons a frame that is partly written. */
void outbox_stop(Outbox *outbox);

/* Sends numbered frames, from the oldest that is not acknowledged. */
void outbox_start(Outbox *outbox);

/* Sends a Hello, Welcome or Reset ahead of all else, in place of one that still waits. */
void outbox_send_handshake(Outbox *outbox, FrameType type, const ProtobufCMessage *message);

/* Takes over the frame and numbers it. */
void outbox_push(Outbox *outbox, OwnedFrame *owned);

/* Notes a numbered frame from the peer, which will be acknowledged in time. */
void outbox_note_arrival(Outbox *outbox, const Frame *frame);

/* Drops the frames before `sequence`. Fails if there have not been so many. */
bool outbox_acknowledge(Outbox *outbox, uint32_t sequence);

/* The cost of the frames that are kept. */
size_t outbox_cost(const Outbox *outbox);

/* The next bytes to write, if any. Say how many were written with outbox_advance(). */
size_t outbox_peek(Outbox *outbox, const uint8_t **bytes);
void outbox_advance(Outbox *outbox, size_t size);
