/* tine.v1.Images */
#include "grpc-api/server/images/methods.h"

const Method images_methods[] = {
    {"Build", build_begin, .requests = REQUESTS_STREAM},
    {"Import", import_begin, .requests = REQUESTS_STREAM},
    {0},
};
