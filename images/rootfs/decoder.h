/* Reads a part of a file, undoing gzip, bzip2, xz or zstd where it finds them. Calls block. */
#pragma once

#include "cow-store/base/task.h"

typedef struct {
    int fd;
    uint64_t offset;
    uint64_t size_bytes;
} Slice;

/* The whole of a file. */
Slice slice_of_file(int fd);

bool slice_is_compressed(Slice slice);

/* A limit on the output of one or more decoders together, which stops a decompression bomb. */
typedef struct {
    uint64_t max_bytes;
    uint64_t used_bytes;
} UnpackLimit;

/* Fails with the error for going past the limit. */
bool unpack_limit_fail(const UnpackLimit *limit, GError **error);

typedef struct Decoder Decoder;

/* `limit` may be NULL. Progress through the slice is reported as `step`, which is borrowed. */
Decoder *decoder_new(Slice slice, UnpackLimit *limit, Task *task, const char *step);
void decoder_free(Decoder *decoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Decoder, decoder_free)

/* `observe` is shown all that the decoder gives. */
void decoder_observe(Decoder *decoder, void (*observe)(const void *, size_t, void *), void *data);

/* The next bytes, which last until the next call. `*size` is 0 at the end, and only if the
 * compression's own checks have passed. */
bool decoder_read(Decoder *decoder, const void **data, size_t *size, GError **error);

/* Whether it has asked for input past the slice's end, so that a failure may be for lack of it. */
bool decoder_reached_end(const Decoder *decoder);
