/* Chooses one image of an OCI layout or a `docker save` archive, and says where its parts are. */
#pragma once

#include "images/import/document.h"
#include "images/import/members.h"

typedef struct {
    char *member;
    char *digest; /* of the member as it is stored; NULL where the format has none */
} Blob;

typedef struct {
    JsonNode *config; /* checked against its digest, and for linux/amd64 */
    GArray *layers;   /* Blobs, lowest first */
} Manifest;

/* `tag` may be empty if there is only one image. Blocks. Clear the result even after a failure. */
bool manifest_choose(Members *members, const char *tag, Manifest *manifest, GError **error);
void manifest_clear(Manifest *manifest);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Manifest, manifest_clear)

/* Finds the blob and checks its digest. Blocks. */
bool blob_open(Members *members, const Blob *blob, Slice *slice, GError **error);
