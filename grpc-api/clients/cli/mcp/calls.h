/* The calls of tools that are under way. One thread uses this, and it never waits for a tool. */
#pragma once

#include "grpc-api/clients/cli/mcp/tool.h"

typedef struct Calls Calls;

Calls *calls_new(Guard *guard);

/* Cancels them all, and waits for them to end. */
void calls_free(Calls *calls);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Calls, calls_free)

/* Takes over what is in `request` and answers it later, or else fails with a PROTOCOL_ERROR. */
bool calls_start(Calls *calls, const Tool *tool, Request *request, GError **error);

/* The call with that id, if there is one, stops and gives no answer. */
void calls_cancel(Calls *calls, const char *id);
