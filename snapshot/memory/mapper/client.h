/* The engine's end of protocol.h. Calls block. */
#pragma once

#include "cow-store/base/error.h"
#include "snapshot/memory/mapper/protocol.h"

/* For a new connection. Returns once the mapper serves it. What it has not lent is -1. */
bool mapper_await(int fd, MapperLoan *loan, GError **error);

void mapper_loan_clear(MapperLoan *loan);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MapperLoan, mapper_loan_clear)

/* `fds.held` may be -1. After a failure the RAM is as it was, or the process has ended. */
bool mapper_ask(int fd, const MapperRequest *request, MapperDescriptors fds, const void *kept,
                GError **error);
