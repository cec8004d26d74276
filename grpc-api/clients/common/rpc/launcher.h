/* Reaching the engine of a home, and starting it first if need be. */
#pragma once

#include "cow-store/base/error.h"

/* A connected socket, or -1. Fails with TINE_ERROR_UNAVAILABLE if no engine runs. */
int launcher_connect(const char *home, GError **error);

/* The same, but starts the engine if none runs. Any number of processes may do so at once. */
int launcher_connect_or_start(const char *home, GError **error);
