#include "grpc-api/server/remote/rights.h"

#include <glib.h>

#define SCHEME "Bearer "

/* Nothing here starts or wakes a VM, or gives what is in a guest's memory, disk or packets. A
 * method that is added later needs a full token until it is listed. */
static const char *const reading[] = {
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    "/metrics",
    "/tine.v1.Audit/ListDenials",
    "/tine.v1.Audit/Read",
    "/tine.v1.Audit/Watch",
    "/tine.v1.Engine/GetStatus",
    "/tine.v1.Secrets/List",
    "/tine.v1.Upkeep/Measure",
    "/tine.v1.Vms/Inspect",
    "/tine.v1.Vms/List",
    NULL,
};

bool path_only_reads(const char *path)
{
    return g_strv_contains(reading, path);
}

const char *bearer_of(const char *authorization)
{
    return authorization && g_ascii_strncasecmp(authorization, SCHEME, strlen(SCHEME)) == 0
               ? authorization + strlen(SCHEME)
               : NULL;
}
