/* A ViewRequest, from the JSON that the view's page sends. No I/O. */
#pragma once

#include "cow-store/base/error.h"
#include "grpc-api/proto/tine/v1/browser.pb-c.h"

/* Keys are the fields' names, and an enum is its value's name. Free with message_free(). */
Tine__V1__ViewRequest *view_request_parse(const char *text, size_t size, GError **error);
