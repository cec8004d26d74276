/* The part of a call that blocks. It has a thread, and a Task that is cancelled when the call
 * is, or passes its deadline, or the engine stops. The call is paused meanwhile. */
#pragma once

#include "grpc-api/server/daemon.h"

typedef struct {
    /* On the errand's thread. An error becomes the call's status. */
    bool (*work)(void *data, Engine *engine, Task *task, GError **error);
    /* The rest run on the loop. If the call is still there, this goes on with it, and owns `data`.
     */
    void (*succeeded)(void *data, Call *call);
    /* Runs instead of that. May be NULL. */
    GDestroyNotify discard;
} ErrandType;

/* Tells a client the task's newest report. */
typedef void (*ErrandProgressFunc)(Call *call, const char *step, uint64_t done, uint64_t total);

/* `progress` may be NULL. */
void errand_start(Daemon *daemon, Call *call, const ErrandType *type, ErrandProgressFunc progress,
                  void *data);

typedef struct Errand Errand;

/* The same, for work that sends messages as it goes. Sets `*handle` before the work begins. */
void errand_start_sending(Daemon *daemon, Call *call, const ErrandType *type,
                          ErrandProgressFunc progress, void *data, Errand **handle);

/* For the work's thread. Blocks while the client is behind, and fails once the task is cancelled.
 */
bool errand_send(Errand *errand, const ProtobufCMessage *message, GError **error);

/* For the work's thread. Blocks until the task is cancelled, and fails with the reason. */
bool errand_await_cancel(Errand *errand, GError **error);

void errands_cancel(Daemon *daemon);
