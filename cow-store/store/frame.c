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

/* What a thread keeps between compressions, since it is costly to set up. */
typedef struct {
    ZSTD_CCtx *context;
    uint8_t *content;
} Compressor;

static void compressor_free(void *data)
{
    Compressor *compressor = data;
    ZSTD_freeCCtx(compressor->context);
    pages_clear(&compressor->content);
    g_free(compressor);
}

static Compressor *compressor_of_thread(void)
{
    static GPrivate slot = G_PRIVATE_INIT(compressor_free);
    Compressor *compressor = g_private_get(&slot);
    if (!compressor) {
        compressor = g_new(Compressor, 1);
        compressor->content = pages_new(FRAME_CONTENT_BYTES / PAGE_BYTES);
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

/* Objects that lie one after the other stay where they are. */
static const void *content_gather(Compressor *compressor, const FrameObject *objects, size_t count,
                                  size_t object_bytes)
{
    const uint8_t *first = objects->content;
    size_t adjacent = 1;
    while (adjacent < count && objects[adjacent].content == first + adjacent * object_bytes)
        adjacent++;
    if (adjacent == count)
        return first;
    for (size_t i = 0; i < count; i++)
        memcpy(compressor->content + i * object_bytes, objects[i].content, object_bytes);
    return compressor->content;
}

GBytes *frame_compress(const FrameObject *objects, size_t count, size_t object_bytes)
{
    g_assert(count > 0 && count <= frame_capacity(object_bytes));
    FrameHeader header = {object_bytes, count};
    size_t offset = sizeof header + count * sizeof(PageId);
    size_t room = ZSTD_compressBound(count * object_bytes);
    uint8_t *encoded = g_malloc(offset + room);
    uint8_t *end = mempcpy(encoded, &header, sizeof header);
    for (size_t i = 0; i < count; i++)
        end = mempcpy(end, objects[i].id, sizeof(PageId));

    Compressor *compressor = compressor_of_thread();
    const void *content = content_gather(compressor, objects, count, object_bytes);
    size_t size = ZSTD_compressCCtx(compressor->context, end, room, content, count * object_bytes,
                                    COMPRESSION_LEVEL);
    if (ZSTD_isError(size))
        g_error("zstd cannot compress: %s", ZSTD_getErrorName(size));
    return g_bytes_new_take(g_realloc(encoded, offset + size), offset + size);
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
