#include "grpc-api/server/images/methods.h"

void import_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    server_finish_with_status(call, STATUS_UNIMPLEMENTED, "this engine cannot import images");
}
