/* The part of `exec` that `run` shares. */
#pragma once

#include "grpc-api/clients/cli/verbs/attachment.h"

/* `start` has the VM, the command and its folder. The rest comes from exec's options. */
bool exec_with_options(Invocation *invocation, Tine__V1__Start start, Execution *execution,
                       GError **error);
