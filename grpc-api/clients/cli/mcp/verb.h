#pragma once

#include "grpc-api/clients/cli/invocation.h"

extern const Command command_mcp;
