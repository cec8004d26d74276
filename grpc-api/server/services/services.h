/* The gRPC services that tined serves, one file each. They translate between the API and the
 * engine, and decide nothing.
 *
 * To add an RPC, declare it in grpc-api/proto, and add a function and a row to the table at the end
 * of its service's file; calls/method.h describes the rows. If a read-only token may call it, also
 * list it in remote/remote.c. A new service goes here and in main.c's list. */
#pragma once

#include "grpc-api/server/calls/method.h"

extern const Service audit_service;
extern const Service branches_service;
extern const Service browser_service;
extern const Service bundles_service;
extern const Service engine_service;
extern const Service files_service;
extern const Service health_service;
extern const Service images_service;
extern const Service pools_service;
extern const Service ports_service;
extern const Service processes_service;
extern const Service recordings_service;
extern const Service reflection_service;
extern const Service secrets_service;
extern const Service tokens_service;
extern const Service upkeep_service;
extern const Service vms_service;

/* Loop thread. Whether reflection lists a service, such as "tine.v1.Vms". */
bool reflection_has_service(const char *name);
