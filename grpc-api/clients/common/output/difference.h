/* Joins the parts of a streamed Difference, and describes it as text. No I/O. */
#pragma once

#include "cow-store/base/error.h"
#include "grpc-api/proto/tine/v1/branches.pb-c.h"

/* An Rpc's `receive`, whose `data` is a GString. */
bool difference_append_part(const void *part, void *data, GError **error);

/* The appended parts, as one message. Free with message_free(). */
Tine__V1__Difference *difference_unpack(const GString *packed, GError **error);

/* Escaped lines in the colours that stdout takes, the last without its newline. Free with
 * g_free(). */
char *difference_describe(const Tine__V1__Difference *difference);
