/* Pages are read by the batch, so that all cores decompress them. Until then, each has a gap in the
 * output. */
#include "cow-store/pack/descent.h"
#include "cow-store/store/objects.h"

enum {
    BATCH_BYTES = 16 << 20
};

typedef struct {
    const Pack *pack;
    Store *store;
    PackWrite write;
    void *data;
    GByteArray *output;
    GArray *requests; /* PageRequest, whose position is an index into `gaps` */
    GArray *gaps;     /* offsets in the output */
} Writer;

static bool fill_gaps(uint64_t position, const void *pages, size_t count, void *data,
                      GError **error)
{
    const Writer *writer = data;
    for (size_t i = 0; i < count; i++)
        memcpy(writer->output->data + g_array_index(writer->gaps, guint, position + i),
               (const uint8_t *)pages + i * PAGE_BYTES, PAGE_BYTES);
    return true;
}

static bool flush(Writer *writer, GError **error)
{
    if (!store_stream_pages(writer->store, (const PageRequest *)(void *)writer->requests->data,
                            writer->requests->len, fill_gaps, writer, error) ||
        !writer->write(writer->output->data, writer->output->len, writer->data, error))
        return false;
    g_byte_array_set_size(writer->output, 0);
    g_array_set_size(writer->requests, 0);
    g_array_set_size(writer->gaps, 0);
    return true;
}

static bool write_object(const Visit *visit, Node *node, void *data, GError **error)
{
    Writer *writer = data;
    GByteArray *output = writer->output;
    uint8_t mark = writer->pack->base && census_covers(writer->pack->base, visit) ? MARK_IN_BASE
                                                                                  : MARK_FOLLOWS;
    g_byte_array_append(output, &mark, 1);
    if (mark == MARK_FOLLOWS && visit->height > 0) {
        if (!store_read_object(writer->store, &visit->id, node, sizeof *node, error))
            return false;
        g_byte_array_append(output, (const uint8_t *)node, sizeof *node);
    } else if (mark == MARK_FOLLOWS) {
        PageRequest request = {visit->id, writer->gaps->len};
        g_array_append_val(writer->requests, request);
        g_array_append_val(writer->gaps, output->len);
        g_byte_array_set_size(output, output->len + PAGE_BYTES);
    }
    return output->len < BATCH_BYTES || flush(writer, error);
}

bool pack_write(const Pack *pack, Store *store, PackWrite write, void *data, GError **error)
{
    g_autoptr(GByteArray) output = g_byte_array_new();
    g_autoptr(GArray) requests = g_array_new(false, false, sizeof(PageRequest));
    g_autoptr(GArray) gaps = g_array_new(false, false, sizeof(guint));
    Writer writer = {pack, store, write, data, output, requests, gaps};
    g_autoptr(Census) met = descend_trees(pack, &(Visitor){.enter = write_object}, &writer, error);
    return met && flush(&writer, error);
}
