/* The requests about files. Each runs on a worker thread. */
#pragma once

#include "guest-agent/core/server.h"

extern const Handler file_handlers[];
