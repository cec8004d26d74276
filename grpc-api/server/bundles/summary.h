/* A bundle as the API shows it. No I/O. */
#pragma once

#include "grpc-api/proto/tine/v1/bundles.pb-c.h"
#include "snapshot/bundle/bundle.h"

/* Free with message_free(). */
Tine__V1__Bundle *bundle_to_api(const Bundle *bundle);
