/* The engine's end of protocol.h. Calls block. */
#pragma once

#include "cow-store/base/error.h"
#include "snapshot/memory/mapper/protocol.h"

/* For a new connection. Returns once the mapper serves it. */
bool mapper_await(int fd, GError **error);

/* `fds.held` may be -1. After a failure the RAM is as it was, or the process has ended. */
bool mapper_ask(int fd, const MapperRequest *request, MapperDescriptors fds, const void *kept,
                GError **error);
