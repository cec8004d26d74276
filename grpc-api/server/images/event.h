/* What both methods of tine.v1.Images take and give. */
#pragma once

#include "engine/operations/images/image-naming.h"
#include "grpc-api/proto/tine/v1/images.pb-c.h"
#include "grpc-api/server/upload.h"

/* `start` is a BuildImage or an ImportImage, whose name is `name`. */
bool image_check_start(const void *start, const char *name, GError **error);

/* An ErrandProgressFunc. */
void image_report(Call *call, const char *step, uint64_t done, uint64_t total);

/* The last event, from message_new(); NULL without an image. */
Tine__V1__ImageEvent *image_to_event(Entry *image);
