/* The outside of a bundle: a header, one zstd frame, and the SHA-256 of both. Calls block. */
#pragma once

#include "cow-store/pack/pack.h"

#define ENVELOPE_MAGIC "tine bundle\n"

enum {
    ENVELOPE_HEADER_BYTES = 16
};

/* Fails as envelope_reader_new() would, for a file of which only the header need be there yet. */
bool envelope_check_header(int fd, GError **error);

typedef struct EnvelopeWriter EnvelopeWriter;

EnvelopeWriter *envelope_writer_new(PackWrite write, void *data);
void envelope_writer_free(EnvelopeWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EnvelopeWriter, envelope_writer_free)

/* A PackWrite, whose data is the writer. */
bool envelope_write(const void *bytes, size_t size, void *writer, GError **error);

/* Gives the size of the whole. */
bool envelope_seal(EnvelopeWriter *writer, uint64_t *size_bytes, GError **error);

typedef struct EnvelopeReader EnvelopeReader;

/* Reads on from where `fd` stands, which may be a pipe. Fails unless it has our header. */
EnvelopeReader *envelope_reader_new(int fd, Task *task, GError **error);
void envelope_reader_free(EnvelopeReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EnvelopeReader, envelope_reader_free)

/* A PackRead, whose data is the reader. */
bool envelope_read(void *bytes, size_t size, void *reader, GError **error);

/* Fails unless all of the content has been read. */
bool envelope_expect_end(EnvelopeReader *reader, GError **error);

/* Reads the rest, and fails unless the whole is as it was sealed. Gives its size. */
bool envelope_check_seal(EnvelopeReader *reader, uint64_t *size_bytes, GError **error);
