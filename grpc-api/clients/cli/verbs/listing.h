#pragma once

#include "grpc-api/clients/cli/invocation.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"

/* What the home holds of one kind, or of all if that is unspecified, with every --label given. */
Tine__V1__ListResponse *listing_fetch(Invocation *invocation, Tine__V1__Kind kind, GError **error);
