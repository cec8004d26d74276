/* The requests of a Files.Upload. Close the call's input after the last part. */
#pragma once

#include "grpc-api/clients/cli/rpc.h"

bool sender_open(Rpc *upload, Tine__V1__UploadDestination *destination, GError **error);

void sender_send(Rpc *upload, const Tine__V1__TreePart *part);
