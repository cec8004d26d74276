#include "cow-store/store/frame.h"

#include <string.h>
#include <zstd.h>

enum {
    COMPRESSION_LEVEL = 1
};

typedef struct {
    uint32_t object_bytes;
    uint32_t count;
} FrameHeader;

/* What a thread keeps between compressions, since it is dear to set up. */
typedef struct {
    ZSTD_CCtx *context;
    uint8_t content[FRAME_CONTENT_BYTES];
    uint8_t compressed[ZSTD_COMPRESSBOUND(FRAME_CONTENT_BYTES)];
} Compressor;

static void compressor_free(void *data)
{
    Compressor *compressor = data;
    ZSTD_freeCCtx(compressor->context);
    g_free(compressor);
}

static Compressor *compressor_of_thread(void)
{
    static GPrivate slot = G_PRIVATE_INIT(compressor_free);
    Compressor *compressor = g_private_get(&slot);
    if (!compressor) {
        compressor = g_new(Compressor, 1);
        compressor->context = ZSTD_createCCtx();
        if (!compressor->context)
            g_error("out of memory for a zstd context");
        g_private_set(&slot, compressor);
    }
    return compressor;
}

size_t frame_capacity(size_t object_bytes)
{
    return MIN(FRAME_CONTENT_BYTES / object_bytes, FRAME_MAX_OBJECTS);
}

GBytes *frame_compress(const FrameObject *objects, size_t count, size_t object_bytes)
{
    g_assert(count <= frame_capacity(object_bytes));
    Compressor *compressor = compressor_of_thread();
    for (size_t i = 0; i < count; i++)
        memcpy(compressor->content + i * object_bytes, objects[i].content, object_bytes);
    size_t compressed_bytes = ZSTD_compressCCtx(compressor->context, compressor->compressed,
                                                sizeof compressor->compressed, compressor->content,
                                                count * object_bytes, COMPRESSION_LEVEL);
    if (ZSTD_isError(compressed_bytes))
        g_error("zstd cannot compress: %s", ZSTD_getErrorName(compressed_bytes));

    FrameHeader header = {object_bytes, count};
    size_t size = sizeof header + count * sizeof(PageId) + compressed_bytes;
    uint8_t *encoded = g_malloc(size);
    uint8_t *end = mempcpy(encoded, &header, sizeof header);
    for (size_t i = 0; i < count; i++)
        end = mempcpy(end, objects[i].id, sizeof(PageId));
    memcpy(end, compressor->compressed, compressed_bytes);
    return g_bytes_new_take(encoded, size);
}

bool frame_parse(Frame *frame, const void *data, size_t size)
{
    FrameHeader header;
    if (size < sizeof header)
        return false;
    memcpy(&header, data, sizeof header);
    size_t compressed_offset = sizeof header + header.count * sizeof(PageId);
    if (header.object_bytes == 0 || header.count == 0 ||
        header.count > frame_capacity(header.object_bytes) || compressed_offset > size)
        return false;
    *frame = (Frame){
        .object_bytes = header.object_bytes,
        .count = header.count,
        .ids = (const PageId *)((const uint8_t *)data + sizeof header),
        .compressed = (const uint8_t *)data + compressed_offset,
        .compressed_bytes = size - compressed_offset,
    };
    return true;
}

bool frame_decompress(const Frame *frame, void *content)
{
    size_t size = frame->count * frame->object_bytes;
    return ZSTD_decompress(content, size, frame->compressed, frame->compressed_bytes) == size;
}
