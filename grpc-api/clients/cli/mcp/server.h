/* MCP's methods, for a server that has only tools. */
#pragma once

#include "grpc-api/clients/cli/mcp/guard.h"

/* Returns when stdin has ended, and the calls under way are cancelled. */
void mcp_serve(Guard *guard);
