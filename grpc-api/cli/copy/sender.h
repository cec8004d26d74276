/* The requests of a Files.Upload. Close the call's input after the last part. */
#pragma once

#include "grpc-api/cli/rpc.h"

/* `path` is what the top of the tree becomes. */
bool sender_open(Rpc *upload, char *vm, ProtobufCBinaryData path, GError **error);

void sender_send(Rpc *upload, const Tine__V1__TreePart *part);
