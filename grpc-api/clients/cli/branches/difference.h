/* The parts of a Difference, joined and put into words. No I/O. */
#pragma once

#include "cow-store/base/error.h"
#include "grpc-api/proto/tine/v1/branches.pb-c.h"

/* An Rpc's `receive`, whose `data` is a GString. */
bool difference_gather(const void *part, void *data, GError **error);

/* All that was gathered, as one. Free with message_free(). */
Tine__V1__Difference *difference_unpack(const GString *packed, GError **error);

/* Escaped lines in the colours that stdout takes, the last without its newline. Free with
 * g_free(). */
char *difference_describe(const Tine__V1__Difference *difference);
