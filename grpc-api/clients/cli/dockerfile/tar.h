/* A folder as a tar archive, in GNU's format. libarchive would slow the start of every command. */
#pragma once

#include "grpc-api/clients/cli/copy/walker.h"
#include "grpc-api/clients/cli/streams/upload.h"

/* Sends it as the call's input. Sockets and devices are left out. `filter` may be NULL. */
bool tar_send_folder(Upload *call, const char *path, const TreeFilter *filter, GError **error);
