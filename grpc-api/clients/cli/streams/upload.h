/* A call with a first request, then input in constant memory, while the engine's progress is shown.
 * Freeing one that is unfinished cancels it, so nothing comes of half an input. */
#pragma once

#include "grpc-api/clients/common/rpc/rpc.h"

typedef struct Upload Upload;

/* Shows an event that is not progress. The line of progress has been erased. */
typedef void (*UploadEventFunc)(const void *event, void *data);

/* `request` is the method's first. `show` may be NULL. */
Upload *upload_open(const ProtobufCServiceDescriptor *service, const char *method,
                    const ProtobufCMessage *request, UploadEventFunc show, void *data,
                    GError **error);
void upload_free(Upload *upload);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Upload, upload_free)

/* Sends the rest of a file, which errors call `name`. Holes are sent as such, where the method
 * takes them. Waits while the engine is behind, and fails with its error if it has ended the call.
 */
bool upload_write_file(Upload *upload, int fd, const char *name, GError **error);

/* Ends the input, and returns the field `result` of the last event. It stays the upload's. */
const void *upload_finish(Upload *upload, const char *result, GError **error);
