#pragma once

#include "grpc-api/cli/invocation.h"

extern const Command command_mcp;
