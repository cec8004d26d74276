/* Audit events in words. Results still need escaping, as text_print() does; free with g_free(). */
#pragma once

#include "grpc-api/proto/tine/v1/audit.pb-c.h"

/* Its time, its VM and what happened. */
char *event_describe(const Tine__V1__Event *event);

/* For a denied look-up or connection: what it was, and the command that would allow it. */
char *denial_describe(const Tine__V1__Event *event);
