/* The byte stream of a bundle: a header, one zstd frame, and a checksum, which is the SHA-256 of
 * both. Calls block. One thread at a time may use a writer or a reader. */
#pragma once

#include "cow-store/pack/pack.h"

#define BUNDLE_MAGIC "tine bundle\n"

enum {
    BUNDLE_HEADER_BYTES = 16
};

/* Fails as bundle_reader_new() would, for a file of which only the header need be there yet. */
bool bundle_check_header(int fd, GError **error);

typedef struct BundleWriter BundleWriter;

BundleWriter *bundle_writer_new(PackWrite write, void *data);
void bundle_writer_free(BundleWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BundleWriter, bundle_writer_free)

/* A PackWrite, whose data is the writer. */
bool bundle_writer_write(const void *bytes, size_t size, void *writer, GError **error);

/* Ends the frame, writes the checksum, and gives the size of the whole. */
bool bundle_writer_finish(BundleWriter *writer, uint64_t *size_bytes, GError **error);

typedef struct BundleReader BundleReader;

/* Reads on from where `fd` stands, which may be a pipe. Fails unless it has our header. */
BundleReader *bundle_reader_new(int fd, Task *task, GError **error);
void bundle_reader_free(BundleReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BundleReader, bundle_reader_free)

/* A PackRead, whose data is the reader. */
bool bundle_reader_read(void *bytes, size_t size, void *reader, GError **error);

/* Fails unless all of the content has been read. */
bool bundle_reader_expect_end(BundleReader *reader, GError **error);

/* Reads the rest, and fails unless the whole matches its checksum. Gives its size. */
bool bundle_reader_verify(BundleReader *reader, uint64_t *size_bytes, GError **error);
