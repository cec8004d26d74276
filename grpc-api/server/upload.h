/* Serves a call whose first request has a `start`, and whose others carry `data` or `zero_bytes`.
 * It receives that input into a file, and then has an errand do the work. Memory is bounded, and no
 * thread waits for a slow client's input. */
#pragma once

#include "grpc-api/server/errand.h"

typedef struct {
    const void *start;
    int input_fd;   /* a file that has no name, at offset 0; it stays the delivery's */
    Errand *errand; /* for errand_send(); the task's reports go by themselves */
} Delivery;

typedef struct {
    /* On the loop, before any input is taken. */
    bool (*check)(const void *start, GError **error);
    /* On an errand's thread. Returns the last event, from message_new(). */
    void *(*work)(Engine *engine, const Delivery *delivery, Task *task, GError **error);
    ErrandProgressFunc progress;
    /* On an errand's thread, to refuse a wrong input early; may be NULL. It is called when the
     * first input has been stored, and again once there is as much as it leaves in `*size_bytes`,
     * which begins as the size so far. 0 ends that. */
    bool (*check_input)(const Delivery *delivery, uint64_t *size_bytes, Task *task, GError **error);
} Recipient;

/* Call it from a BeginFunc, with the first request. `recipient` must outlive the call. */
void delivery_begin(Daemon *daemon, Call *call, const Recipient *recipient, const void *request);
