/* tine.v1.Browser */
#include "grpc-api/server/browser/calls.h"

const Method browser_methods[] = {
    {"Screenshot", screenshot_call_begin, .requests = REQUESTS_ONE},
    {"View", view_call_begin, .requests = REQUESTS_STREAM},
    {0},
};
