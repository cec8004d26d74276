/* libarchive decompresses bzip2, xz and zstd. gzip goes to zlib directly, since libarchive does not
 * check gzip's CRC. Decompression is a step of its own, before the tar reader, since a source may
 * be a compressed disk, and a layer's digest covers its decompressed bytes. */
#include "images/rootfs/decoder.h"

#include <archive.h>
#include <zlib.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

enum {
    BUFFER_BYTES = 256 * 1024,
    REPORT_BYTES = 16 * BUFFER_BYTES,
    GZIP_WINDOW = MAX_WBITS + 16,
};

typedef enum {
    COMPRESSION_NONE,
    COMPRESSION_GZIP,
    COMPRESSION_OTHER,
} Compression;

struct Decoder {
    Slice slice;
    uint64_t position;
    bool reached_end;
    UnpackLimit *limit;
    Task *task;
    const char *step;
    void (*observe)(const void *, size_t, void *);
    void *observer;

    Compression compression;
    z_stream gzip;
    bool between_members;
    struct archive *other;
    uint8_t input[BUFFER_BYTES];
    uint8_t output[BUFFER_BYTES];
};

Slice slice_of_file(int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);
    return (Slice){.fd = fd, .size_bytes = (uint64_t)MAX(size, 0)};
}

static Compression compression_of(Slice slice)
{
    uint8_t start[10];
    if (slice.size_bytes < sizeof start ||
        !file_read_at(slice.fd, start, sizeof start, slice.offset))
        return COMPRESSION_NONE;
    if (memcmp(start, "\x1f\x8b\x08", 3) == 0)
        return COMPRESSION_GZIP;
    bool bzip2 = memcmp(start, "BZh", 3) == 0 && memcmp(start + 4, "1AY&SY", 6) == 0;
    bool xz = memcmp(start, "\3757zXZ", 6) == 0;
    bool zstd = memcmp(start, "\x28\xb5\x2f\xfd", 4) == 0 ||
                ((start[0] & 0xf0) == 0x50 && memcmp(start + 1, "\x2a\x4d\x18", 3) == 0);
    return bzip2 || xz || zstd ? COMPRESSION_OTHER : COMPRESSION_NONE;
}

bool slice_is_compressed(Slice slice)
{
    return compression_of(slice) != COMPRESSION_NONE;
}

bool unpack_limit_fail(const UnpackLimit *limit, GError **error)
{
    g_autofree char *size = g_format_size_full(limit->max_bytes, G_FORMAT_SIZE_IEC_UNITS);
    return fail(error, TINE_ERROR_EXHAUSTED,
                "it unpacks to more than %s; if it should, give a larger --disk", size);
}

Decoder *decoder_new(Slice slice, UnpackLimit *limit, Task *task, const char *step)
{
    Decoder *decoder = g_new0(Decoder, 1);
    decoder->slice = slice;
    decoder->limit = limit;
    decoder->task = task;
    decoder->step = step;
    decoder->compression = compression_of(slice);
    if (inflateInit2(&decoder->gzip, GZIP_WINDOW) != Z_OK)
        g_error("out of memory");
    return decoder;
}

void decoder_free(Decoder *decoder)
{
    inflateEnd(&decoder->gzip);
    archive_read_free(decoder->other);
    g_free(decoder);
}

void decoder_observe(Decoder *decoder, void (*observe)(const void *, size_t, void *), void *data)
{
    decoder->observe = observe;
    decoder->observer = data;
}

/* Fills `input`, or returns -1 with errno set. */
static ssize_t read_input(Decoder *decoder)
{
    const Slice *slice = &decoder->slice;
    size_t size = MIN(slice->size_bytes - decoder->position, sizeof decoder->input);
    if (decoder->position % REPORT_BYTES == 0)
        task_report(decoder->task, decoder->step, decoder->position, slice->size_bytes);
    if (!file_read_at(slice->fd, decoder->input, size, slice->offset + decoder->position))
        return -1;
    decoder->position += size;
    decoder->reached_end = size == 0;
    return (ssize_t)size;
}

static bool fail_damaged(const char *reason, GError **error)
{
    return fail(error, TINE_ERROR_INVALID, "its compressed data is damaged or cut short: %s",
                reason ?: "no reason is given");
}

static bool read_gzip(Decoder *decoder, size_t *size, GError **error)
{
    z_stream *gzip = &decoder->gzip;
    gzip->next_out = decoder->output;
    gzip->avail_out = sizeof decoder->output;
    while (gzip->avail_out > 0) {
        if (gzip->avail_in == 0) {
            ssize_t count = read_input(decoder);
            if (count < 0)
                return fail_errno(error, "cannot read it");
            if (count == 0 && decoder->between_members)
                break;
            gzip->next_in = decoder->input;
            gzip->avail_in = (uInt)count;
        }
        /* tar pads what it sends to a pipe. */
        if (decoder->between_members && *gzip->next_in == 0) {
            gzip->next_in++;
            gzip->avail_in--;
            continue;
        }
        int status = inflate(gzip, Z_NO_FLUSH);
        decoder->between_members = status == Z_STREAM_END;
        if (status == Z_STREAM_END)
            inflateReset(gzip);
        else if (status != Z_OK)
            return fail_damaged(status == Z_BUF_ERROR ? "it ends early" : gzip->msg, error);
    }
    *size = sizeof decoder->output - gzip->avail_out;
    return true;
}

static la_ssize_t feed_other(struct archive *archive, void *decoder, const void **data)
{
    *data = ((Decoder *)decoder)->input;
    return read_input(decoder);
}

static bool read_other(Decoder *decoder, size_t *size, GError **error)
{
    bool open = decoder->other != NULL;
    if (!open) {
        decoder->other = archive_read_new();
        archive_read_support_filter_bzip2(decoder->other);
        archive_read_support_filter_xz(decoder->other);
        archive_read_support_filter_zstd(decoder->other);
        archive_read_support_format_raw(decoder->other);
        struct archive_entry *entry;
        open = archive_read_open(decoder->other, decoder, NULL, feed_other, NULL) == ARCHIVE_OK &&
               archive_read_next_header(decoder->other, &entry) == ARCHIVE_OK;
    }
    la_ssize_t count =
        open ? archive_read_data(decoder->other, decoder->output, sizeof decoder->output) : -1;
    *size = (size_t)count;
    return count >= 0 || fail_damaged(archive_error_string(decoder->other), error);
}

static bool read_plain(Decoder *decoder, size_t *size, GError **error)
{
    ssize_t count = read_input(decoder);
    *size = (size_t)count;
    return count >= 0 || fail_errno(error, "cannot read it");
}

bool decoder_read(Decoder *decoder, const void **data, size_t *size, GError **error)
{
    static bool (*const readers[])(Decoder *, size_t *, GError **) = {
        [COMPRESSION_NONE] = read_plain,
        [COMPRESSION_GZIP] = read_gzip,
        [COMPRESSION_OTHER] = read_other,
    };
    if (!readers[decoder->compression](decoder, size, error))
        return false;
    *data = decoder->compression == COMPRESSION_NONE ? decoder->input : decoder->output;
    if (decoder->observe)
        decoder->observe(*data, *size, decoder->observer);
    UnpackLimit *limit = decoder->limit;
    return !limit || (limit->used_bytes += *size) <= limit->max_bytes ||
           unpack_limit_fail(limit, error);
}

bool decoder_reached_end(const Decoder *decoder)
{
    return decoder->reached_end;
}
