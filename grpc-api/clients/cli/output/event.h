/* Audit events in words. Results still need escaping, as text_print() does; free with g_free(). */
#pragma once

#include <stdbool.h>

#include "grpc-api/proto/tine/v1/audit.pb-c.h"

/* Its time, its VM and what happened. */
char *event_describe(const Tine__V1__Event *event);

/* For a denied look-up or connection: what it was, and how to allow it. Unless `vm_lasts`, the
 * advice is for the next `tine run`. */
char *denial_describe(const Tine__V1__Event *event, bool vm_lasts);
