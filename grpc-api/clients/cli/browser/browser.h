/* What the browser's verbs share with tine-view. */
#pragma once

#include "grpc-api/clients/cli/rpc.h"
#include "grpc-api/proto/tine/v1/browser.pb-c.h"

#define BROWSER (&tine__v1__browser__descriptor)

#define OPTION_PAGE OPTION("page", 0, "TEXT", "The page with this in its address or title")
