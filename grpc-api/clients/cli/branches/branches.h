#pragma once

#include "grpc-api/clients/cli/invocation.h"
#include "grpc-api/proto/tine/v1/branches.pb-c.h"

#define BRANCHES (&tine__v1__branches__descriptor)

extern const Command command_diff, command_explore, command_bisect;
