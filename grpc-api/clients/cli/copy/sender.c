#include "grpc-api/clients/cli/copy/sender.h"

bool sender_open(Rpc *upload, Tine__V1__UploadDestination *destination, GError **error)
{
    Tine__V1__UploadRequest request = TINE__V1__UPLOAD_REQUEST__INIT;
    request.request_case = TINE__V1__UPLOAD_REQUEST__REQUEST_DESTINATION;
    request.destination = destination;
    return rpc_open(upload, FILES, "Upload", &request.base, error);
}

void sender_send(Rpc *upload, const Tine__V1__TreePart *part)
{
    Tine__V1__UploadRequest request = TINE__V1__UPLOAD_REQUEST__INIT;
    request.request_case = TINE__V1__UPLOAD_REQUEST__REQUEST_PART;
    request.part = (Tine__V1__TreePart *)part;
    rpc_send(upload, &request.base);
}
