#include "snapshot/bundle/envelope.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <unistd.h>
#include <zstd.h>

#include "cow-store/base/file.h"

enum {
    VERSION = 1,
    COMPRESSION_LEVEL = 3,
    MAX_WINDOW_LOG = 23,
    MAX_WORKERS = 8,
    BUFFER_BYTES = 128 * 1024,
    SEAL_BYTES = 32,
};

typedef struct {
    char magic[sizeof ENVELOPE_MAGIC - 1];
    uint32_t version; /* little-endian */
} Header;
G_STATIC_ASSERT(sizeof(Header) == ENVELOPE_HEADER_BYTES);

/* The bytes that a seal covers. */
typedef struct {
    EVP_MD_CTX *hash;
    uint64_t size_bytes;
} Tally;

static Tally tally_new(void)
{
    Tally tally = {EVP_MD_CTX_new(), 0};
    if (!tally.hash || !EVP_DigestInit_ex(tally.hash, EVP_sha256(), NULL))
        g_error("OpenSSL cannot compute SHA-256");
    return tally;
}

static void tally_add(Tally *tally, const void *bytes, size_t size)
{
    EVP_DigestUpdate(tally->hash, bytes, size);
    tally->size_bytes += size;
}

/* Writing */

struct EnvelopeWriter {
    PackWrite write;
    void *data;
    ZSTD_CCtx *zstd;
    Tally tally;
    uint8_t buffer[BUFFER_BYTES];
    ZSTD_outBuffer output;
};

EnvelopeWriter *envelope_writer_new(PackWrite write, void *data)
{
    EnvelopeWriter *writer = g_new(EnvelopeWriter, 1);
    writer->write = write;
    writer->data = data;
    writer->zstd = ZSTD_createCCtx();
    if (!writer->zstd)
        g_error("out of memory for a zstd context");
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
    /* A library without threads refuses this, and works on the caller's. */
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_nbWorkers,
                           (int)MIN(g_get_num_processors(), MAX_WORKERS));
    writer->tally = tally_new();

    Header header = {.version = GUINT32_TO_LE(VERSION)};
    memcpy(header.magic, ENVELOPE_MAGIC, sizeof header.magic);
    memcpy(writer->buffer, &header, sizeof header);
    writer->output = (ZSTD_outBuffer){writer->buffer, sizeof writer->buffer, sizeof header};
    return writer;
}

void envelope_writer_free(EnvelopeWriter *writer)
{
    ZSTD_freeCCtx(writer->zstd);
    EVP_MD_CTX_free(writer->tally.hash);
    g_free(writer);
}

static bool compress(EnvelopeWriter *writer, ZSTD_inBuffer input, ZSTD_EndDirective directive,
                     GError **error)
{
    ZSTD_outBuffer *output = &writer->output;
    for (bool done = false; !done;) {
        size_t left = ZSTD_compressStream2(writer->zstd, output, &input, directive);
        if (ZSTD_isError(left))
            return fail(error, TINE_ERROR_FAILED, "zstd has failed: %s", ZSTD_getErrorName(left));
        done = directive == ZSTD_e_end ? left == 0 : input.pos == input.size;
        if (output->pos < output->size && !(done && directive == ZSTD_e_end))
            continue;
        tally_add(&writer->tally, output->dst, output->pos);
        if (!writer->write(output->dst, output->pos, writer->data, error))
            return false;
        output->pos = 0;
    }
    return true;
}

bool envelope_write(const void *bytes, size_t size, void *writer, GError **error)
{
    return compress(writer, (ZSTD_inBuffer){bytes, size, 0}, ZSTD_e_continue, error);
}

bool envelope_seal(EnvelopeWriter *writer, uint64_t *size_bytes, GError **error)
{
    if (!compress(writer, (ZSTD_inBuffer){0}, ZSTD_e_end, error))
        return false;
    uint8_t seal[SEAL_BYTES];
    EVP_DigestFinal_ex(writer->tally.hash, seal, NULL);
    *size_bytes = writer->tally.size_bytes + sizeof seal;
    return writer->write(seal, sizeof seal, writer->data, error);
}

/* Reading. The last bytes that have come may be the seal, so they are always held back. */

struct EnvelopeReader {
    int fd;
    Task *task;
    ZSTD_DCtx *zstd;
    Tally tally;
    bool frame_is_over;
    uint8_t buffer[BUFFER_BYTES];
    ZSTD_inBuffer input;
    size_t held_bytes; /* after the input */
};

/* Replaces the input with the next, which is empty only at the end. */
static bool fetch(EnvelopeReader *reader, size_t least_bytes, GError **error)
{
    size_t size = reader->held_bytes;
    memmove(reader->buffer, reader->buffer + reader->input.size, size);
    for (ssize_t more = 1; more > 0 && size < least_bytes + SEAL_BYTES; size += more) {
        more = TEMP_FAILURE_RETRY(read(reader->fd, reader->buffer + size, BUFFER_BYTES - size));
        if (more < 0)
            return fail_errno(error, "cannot read it");
    }
    reader->held_bytes = MIN(size, SEAL_BYTES);
    reader->input = (ZSTD_inBuffer){reader->buffer, size - reader->held_bytes, 0};
    tally_add(&reader->tally, reader->buffer, reader->input.size);
    return task_check(reader->task, error);
}

static bool fail_broken(GError **error)
{
    return fail(error, TINE_ERROR_DAMAGED, "it was cut short or altered");
}

static bool header_check(const Header *header, bool is_whole, GError **error)
{
    if (memcmp(header->magic, ENVELOPE_MAGIC, sizeof header->magic) != 0)
        return fail(error, TINE_ERROR_INVALID, "it is not a bundle");
    if (!is_whole)
        return fail_broken(error);
    return GUINT32_FROM_LE(header->version) == VERSION ||
           fail(error, TINE_ERROR_UNSUPPORTED,
                "its format has version %" PRIu32 ", which needs a newer Tine",
                GUINT32_FROM_LE(header->version));
}

bool envelope_check_header(int fd, GError **error)
{
    Header header;
    if (!file_read_at(fd, &header, sizeof header, 0))
        return fail_errno(error, "cannot read it");
    return header_check(&header, true, error);
}

static bool read_header(EnvelopeReader *reader, GError **error)
{
    Header header;
    if (!fetch(reader, sizeof header, error))
        return false;
    memcpy(&header, reader->buffer, sizeof header);
    reader->input.pos = sizeof header;
    return header_check(&header, reader->input.size >= sizeof header, error);
}

EnvelopeReader *envelope_reader_new(int fd, Task *task, GError **error)
{
    g_autoptr(EnvelopeReader) reader = g_new0(EnvelopeReader, 1);
    reader->fd = fd;
    reader->task = task;
    reader->zstd = ZSTD_createDCtx();
    if (!reader->zstd)
        g_error("out of memory for a zstd context");
    ZSTD_DCtx_setParameter(reader->zstd, ZSTD_d_windowLogMax, MAX_WINDOW_LOG);
    reader->tally = tally_new();
    return read_header(reader, error) ? g_steal_pointer(&reader) : NULL;
}

void envelope_reader_free(EnvelopeReader *reader)
{
    ZSTD_freeDCtx(reader->zstd);
    EVP_MD_CTX_free(reader->tally.hash);
    g_free(reader);
}

/* Fills `output`, unless the frame ends first. */
static bool decompress(EnvelopeReader *reader, ZSTD_outBuffer *output, GError **error)
{
    ZSTD_inBuffer *input = &reader->input;
    while (output->pos < output->size && !reader->frame_is_over) {
        size_t wanted = ZSTD_decompressStream(reader->zstd, output, input);
        if (ZSTD_isError(wanted))
            return fail(error, TINE_ERROR_DAMAGED, "it does not decompress: %s",
                        ZSTD_getErrorName(wanted));
        reader->frame_is_over = wanted == 0;
        if (wanted == 0 || output->pos == output->size || input->pos < input->size)
            continue;
        if (!fetch(reader, 1, error))
            return false;
        if (input->size == 0)
            return fail_broken(error);
    }
    return true;
}

bool envelope_read(void *bytes, size_t size, void *reader, GError **error)
{
    ZSTD_outBuffer output = {bytes, size, 0};
    return decompress(reader, &output, error) &&
           (output.pos == size || fail(error, TINE_ERROR_DAMAGED, "its content ends early"));
}

bool envelope_expect_end(EnvelopeReader *reader, GError **error)
{
    ZSTD_outBuffer output = {(uint8_t[1]){0}, 1, 0};
    ZSTD_inBuffer *input = &reader->input;
    if (!decompress(reader, &output, error) ||
        (input->pos == input->size && !fetch(reader, 1, error)))
        return false;
    return (output.pos == 0 && input->pos == input->size) ||
           fail(error, TINE_ERROR_DAMAGED, "it goes on after its content");
}

bool envelope_check_seal(EnvelopeReader *reader, uint64_t *size_bytes, GError **error)
{
    while (reader->input.size > 0)
        if (!fetch(reader, 1, error))
            return false;
    uint8_t seal[SEAL_BYTES];
    EVP_DigestFinal_ex(reader->tally.hash, seal, NULL);
    *size_bytes = reader->tally.size_bytes + sizeof seal;
    return memcmp(seal, reader->buffer, sizeof seal) == 0 || fail_broken(error);
}
