/* Serves a call whose first request has a `start`, and whose others carry `data` or `zero_bytes`.
 * It stores that input in a file, and then does the work as a BlockingCall. Memory is bounded, and
 * no thread waits for a slow client's input. */
#pragma once

#include "grpc-api/server/calls/method.h"

/* Both are borrowed. */
typedef struct {
    const void *start;
    int input_fd; /* a file that has no name, at offset 0 */
} Uploaded;

typedef struct UploadType {
    /* On the loop, before any input is taken. */
    bool (*check_start)(const void *start, GError **error);
    /* On a worker thread, to refuse a wrong input early; may be NULL. It is first called when some
     * input has been stored, with the size so far in `*size_bytes`. It sets that to the size at
     * which it wants to be called again, or to 0 for never. */
    bool (*check_input)(const Uploaded *uploaded, uint64_t *size_bytes, Task *task, GError **error);
    /* On a worker thread, once all input is stored. Returns the last event, from message_new(). */
    void *(*work)(Engine *engine, const Uploaded *uploaded, BlockingCall *blocking, Task *task,
                  GError **error);
} UploadType;

/* A BeginFunc for a method that has an `upload`. */
void serve_upload(Daemon *daemon, Call *call, const Method *method, const void *request);
