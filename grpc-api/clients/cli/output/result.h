/* What most verbs do with the engine's answer. */
#pragma once

#include "grpc-api/clients/cli/arguments/invocation.h"

/* Prints a VM, snapshot, image or Resource: its name, or all of it under --json. */
void result_print(const Invocation *invocation, const void *message);

/* The same for an array of pointers to them. JSON is an array, whatever their number. */
void result_print_all(const Invocation *invocation, const void *messages, size_t count);

/* How long ago, as "5m". Free with g_free(). */
char *age_format(int64_t unix_ms);
