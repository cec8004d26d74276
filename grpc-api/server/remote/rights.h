/* What a token may do. No I/O. */
#pragma once

#include <stdbool.h>

/* Whether a read-only token may ask for `path`, such as "/tine.v1.Vms/List". */
bool path_only_reads(const char *path);

/* The token in an `authorization` header, which may be NULL; or NULL. */
const char *bearer_of(const char *authorization);
