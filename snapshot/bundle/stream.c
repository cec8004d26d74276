#include "snapshot/bundle/stream.h"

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
    CHECKSUM_BYTES = 32,
};

typedef struct {
    char magic[sizeof BUNDLE_MAGIC - 1];
    uint32_t version; /* little-endian */
} Header;
G_STATIC_ASSERT(sizeof(Header) == BUNDLE_HEADER_BYTES);

/* Over all the bytes so far. */
typedef struct {
    EVP_MD_CTX *hash;
    uint64_t size_bytes;
} Checksum;

static Checksum checksum_new(void)
{
    Checksum checksum = {EVP_MD_CTX_new(), 0};
    if (!checksum.hash || !EVP_DigestInit_ex(checksum.hash, EVP_sha256(), NULL))
        g_error("OpenSSL cannot compute SHA-256");
    return checksum;
}

static void checksum_add(Checksum *checksum, const void *bytes, size_t size)
{
    EVP_DigestUpdate(checksum->hash, bytes, size);
    checksum->size_bytes += size;
}

/* Writing */

struct BundleWriter {
    PackWrite write;
    void *data;
    ZSTD_CCtx *zstd;
    Checksum checksum;
    uint8_t buffer[BUFFER_BYTES];
    ZSTD_outBuffer output;
};

BundleWriter *bundle_writer_new(PackWrite write, void *data)
{
    BundleWriter *writer = g_new(BundleWriter, 1);
    writer->write = write;
    writer->data = data;
    writer->zstd = ZSTD_createCCtx();
    if (!writer->zstd)
        g_error("out of memory for a zstd context");
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
    /* A library without threads refuses this, and works on the caller's. */
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_nbWorkers,
                           (int)MIN(g_get_num_processors(), MAX_WORKERS));
    writer->checksum = checksum_new();

    Header header = {.version = GUINT32_TO_LE(VERSION)};
    memcpy(header.magic, BUNDLE_MAGIC, sizeof header.magic);
    memcpy(writer->buffer, &header, sizeof header);
    writer->output = (ZSTD_outBuffer){writer->buffer, sizeof writer->buffer, sizeof header};
    return writer;
}

void bundle_writer_free(BundleWriter *writer)
{
    ZSTD_freeCCtx(writer->zstd);
    EVP_MD_CTX_free(writer->checksum.hash);
    g_free(writer);
}

static bool compress(BundleWriter *writer, ZSTD_inBuffer input, ZSTD_EndDirective directive,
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
        checksum_add(&writer->checksum, output->dst, output->pos);
        if (!writer->write(output->dst, output->pos, writer->data, error))
            return false;
        output->pos = 0;
    }
    return true;
}

bool bundle_writer_write(const void *bytes, size_t size, void *writer, GError **error)
{
    return compress(writer, (ZSTD_inBuffer){bytes, size, 0}, ZSTD_e_continue, error);
}

bool bundle_writer_finish(BundleWriter *writer, uint64_t *size_bytes, GError **error)
{
    if (!compress(writer, (ZSTD_inBuffer){0}, ZSTD_e_end, error))
        return false;
    uint8_t digest[CHECKSUM_BYTES];
    EVP_DigestFinal_ex(writer->checksum.hash, digest, NULL);
    *size_bytes = writer->checksum.size_bytes + sizeof digest;
    return writer->write(digest, sizeof digest, writer->data, error);
}

/* Reading. The last bytes that have come may be the checksum, so they are always held back. */

struct BundleReader {
    int fd;
    Task *task;
    ZSTD_DCtx *zstd;
    Checksum checksum;
    bool frame_is_over;
    uint8_t buffer[BUFFER_BYTES];
    ZSTD_inBuffer input;
    size_t held_bytes; /* after the input */
};

/* Replaces the input with the next, which is empty only at the end. */
static bool fetch(BundleReader *reader, size_t least_bytes, GError **error)
{
    size_t size = reader->held_bytes;
    memmove(reader->buffer, reader->buffer + reader->input.size, size);
    for (ssize_t more = 1; more > 0 && size < least_bytes + CHECKSUM_BYTES; size += more) {
        more = TEMP_FAILURE_RETRY(read(reader->fd, reader->buffer + size, BUFFER_BYTES - size));
        if (more < 0)
            return fail_errno(error, "cannot read it");
    }
    reader->held_bytes = MIN(size, CHECKSUM_BYTES);
    reader->input = (ZSTD_inBuffer){reader->buffer, size - reader->held_bytes, 0};
    checksum_add(&reader->checksum, reader->buffer, reader->input.size);
    return task_check(reader->task, error);
}

static bool fail_broken(GError **error)
{
    return fail(error, TINE_ERROR_DAMAGED, "it was cut short or altered");
}

static bool header_check(const Header *header, bool is_whole, GError **error)
{
    if (memcmp(header->magic, BUNDLE_MAGIC, sizeof header->magic) != 0)
        return fail(error, TINE_ERROR_INVALID, "it is not a bundle");
    if (!is_whole)
        return fail_broken(error);
    return GUINT32_FROM_LE(header->version) == VERSION ||
           fail(error, TINE_ERROR_UNSUPPORTED,
                "its format has version %" PRIu32 ", which needs a newer Tine",
                GUINT32_FROM_LE(header->version));
}

bool bundle_check_header(int fd, GError **error)
{
    Header header;
    if (!file_read_at(fd, &header, sizeof header, 0))
        return fail_errno(error, "cannot read it");
    return header_check(&header, true, error);
}

static bool read_header(BundleReader *reader, GError **error)
{
    Header header;
    if (!fetch(reader, sizeof header, error))
        return false;
    memcpy(&header, reader->buffer, sizeof header);
    reader->input.pos = sizeof header;
    return header_check(&header, reader->input.size >= sizeof header, error);
}

BundleReader *bundle_reader_new(int fd, Task *task, GError **error)
{
    g_autoptr(BundleReader) reader = g_new0(BundleReader, 1);
    reader->fd = fd;
    reader->task = task;
    reader->zstd = ZSTD_createDCtx();
    if (!reader->zstd)
        g_error("out of memory for a zstd context");
    ZSTD_DCtx_setParameter(reader->zstd, ZSTD_d_windowLogMax, MAX_WINDOW_LOG);
    reader->checksum = checksum_new();
    return read_header(reader, error) ? g_steal_pointer(&reader) : NULL;
}

void bundle_reader_free(BundleReader *reader)
{
    ZSTD_freeDCtx(reader->zstd);
    EVP_MD_CTX_free(reader->checksum.hash);
    g_free(reader);
}

/* Fills `output`, unless the frame ends first. */
static bool decompress(BundleReader *reader, ZSTD_outBuffer *output, GError **error)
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

bool bundle_reader_read(void *bytes, size_t size, void *reader, GError **error)
{
    ZSTD_outBuffer output = {bytes, size, 0};
    return decompress(reader, &output, error) &&
           (output.pos == size || fail(error, TINE_ERROR_DAMAGED, "its content ends early"));
}

bool bundle_reader_expect_end(BundleReader *reader, GError **error)
{
    ZSTD_outBuffer output = {(uint8_t[1]){0}, 1, 0};
    ZSTD_inBuffer *input = &reader->input;
    if (!decompress(reader, &output, error) ||
        (input->pos == input->size && !fetch(reader, 1, error)))
        return false;
    return (output.pos == 0 && input->pos == input->size) ||
           fail(error, TINE_ERROR_DAMAGED, "it goes on after its content");
}

bool bundle_reader_verify(BundleReader *reader, uint64_t *size_bytes, GError **error)
{
    while (reader->input.size > 0)
        if (!fetch(reader, 1, error))
            return false;
    uint8_t digest[CHECKSUM_BYTES];
    EVP_DigestFinal_ex(reader->checksum.hash, digest, NULL);
    *size_bytes = reader->checksum.size_bytes + sizeof digest;
    return memcmp(digest, reader->buffer, sizeof digest) == 0 || fail_broken(error);
}
