/* A call of tine.v1.Images: a first request, then input in constant memory, while the engine's
 * progress is shown. Freeing a call that is unfinished cancels it, so no image comes of half an
 * input. */
#pragma once

#include "grpc-api/cli/invocation.h"
#include "grpc-api/cli/rpc.h"

typedef struct ImageCall ImageCall;

/* Shows a `step` or `output` event. The line of progress has been erased. */
typedef void (*ImageEventFunc)(const Tine__V1__ImageEvent *event, void *data);

/* `request` is the method's first. `show` may be NULL. */
ImageCall *image_call_open(const char *method, const ProtobufCMessage *request, ImageEventFunc show,
                           void *data, GError **error);
void image_call_free(ImageCall *call);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ImageCall, image_call_free)

/* The size of the input, for the progress bar. */
void image_call_expect(ImageCall *call, uint64_t size_bytes);

/* Sends input of any size. Waits while the engine is behind, and fails with its error if it has
 * ended the call. */
bool image_call_write(ImageCall *call, const void *data, size_t size, GError **error);

/* The same for a run of zeros, which only Import takes. */
bool image_call_skip(ImageCall *call, uint64_t size_bytes, GError **error);

/* Ends the input, waits for the image, and prints it as the verb's result. */
bool image_call_finish(ImageCall *call, const Invocation *invocation, GError **error);
