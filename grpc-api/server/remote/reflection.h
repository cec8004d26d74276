/* gRPC's own services, for tools such as grpcurl. */
#pragma once

#include "grpc-api/server/service.h"

extern const Method health_methods[];
extern const Method reflection_methods[];

/* `name` is such as "tine.v1.Vms". */
bool reflection_has_service(const char *name);
