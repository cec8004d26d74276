/* tine.v1.Browser */
#include "grpc-api/server/service.h"

const Method browser_methods[] = {
    {0},
};
