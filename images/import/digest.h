/* The digests of container images, such as `sha256:HEX`. */
#pragma once

#include "images/rootfs/decoder.h"

typedef struct Digest Digest;

/* Begins checking data against `expected`, which must be a well-formed SHA-256 or SHA-512. */
Digest *digest_new(const char *expected, GError **error);
void digest_free(Digest *digest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Digest, digest_free)

/* Fits decoder_observe(). */
void digest_add(const void *data, size_t size, void *digest);

bool digest_finish(Digest *digest, GError **error);

/* All of that for a slice. Blocks. */
bool digest_check_slice(const char *expected, Slice slice, GError **error);
