/* Opening a bundle's file and describing its contents, for `tine` and tine-verify. */
#pragma once

#include "cow-store/base/error.h"
#include "grpc-api/proto/tine/v1/bundles.pb-c.h"

/* `-` is stdin. Returns -1 on failure. */
int bundle_open_file(const char *path, GError **error);

/* What is inside, for a person, on stderr. */
void bundle_describe(const Tine__V1__Bundle *bundle);

/* All of it as JSON, or else its root hash on stdout and the description. */
void bundle_print(const Tine__V1__Bundle *bundle, bool as_json);
