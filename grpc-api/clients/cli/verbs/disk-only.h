/* The option that cp and diff share. */
#pragma once

#include "grpc-api/clients/cli/invocation.h"

extern const Option option_disk_only;

/* Says what --disk-only leaves out, if it was given. */
void disk_only_report(const Invocation *invocation);
