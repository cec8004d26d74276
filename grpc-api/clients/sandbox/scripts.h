/* Which files are likely to be run, going by their names. No I/O. */
#pragma once

#include "grpc-api/clients/sandbox/report.pb-c.h"

/* `path` is relative to the workspace. */
Sandbox__Script script_of(const char *path);
