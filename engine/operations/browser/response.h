/* The head of an HTTP response from the debugging port. No I/O. */
#pragma once

#include "cow-store/base/error.h"
#include "engine/host/io/byte-queue.h"

typedef struct {
    unsigned status; /* 0 until the head is whole */
    uint64_t body_bytes;
} ResponseHead;

/* Takes the head off `input` if it is all there, and otherwise leaves both as they are. */
bool response_head_take(ByteQueue *input, ResponseHead *head, GError **error);
