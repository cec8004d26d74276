/* Serves a call of tine.v1.Images: receives its input into a file, and then has an errand make the
 * image. Memory is bounded, and no thread waits for a slow client's input. */
#pragma once

#include "engine/import/naming.h"
#include "grpc-api/proto/tine/v1/images.pb-c.h"
#include "grpc-api/server/errand.h"

typedef struct {
    const void *start; /* the BuildImage or ImportImage */
    ImageNaming naming;
    int input_fd;   /* a file that has no name, at offset 0; it stays the intake's */
    Errand *errand; /* for errand_send() of ImageEvents; the task's reports go by themselves */
} ImageOrder;

typedef struct {
    /* On the loop, before any input is taken. The naming has been checked. May be NULL. */
    bool (*check)(const void *start, GError **error);
    /* On the errand's thread. The image that it returns becomes the last event. */
    Entry *(*make)(Engine *engine, const ImageOrder *order, Task *task, GError **error);
} ImageMaker;

/* Call it from a BeginFunc, with the first request. `maker` must outlive the call. */
void intake_begin(Daemon *daemon, Call *call, const ImageMaker *maker, const void *request);
