/* Objects go into the ingest by the batch, and a node only after all that is beneath it. */
#include "cow-store/pack/descent.h"
#include "cow-store/store/objects.h"

enum {
    BATCH_BYTES = 8 << 20
};

typedef struct {
    const Pack *pack;
    PackRead read;
    void *data;
    Ingest *ingest;
    bool left_out;
    GByteArray *pages;
    GByteArray *nodes;
} Reader;

static bool hand_in(Ingest *ingest, GByteArray *batch, size_t object_bytes, GError **error)
{
    size_t count = batch->len / object_bytes;
    g_autofree PageId *ids = g_new(PageId, count);
    bool added = ingest_add(ingest, batch->data, object_bytes, count, ids, error);
    g_byte_array_set_size(batch, 0);
    return added;
}

static bool flush(Reader *reader, GError **error)
{
    return hand_in(reader->ingest, reader->pages, PAGE_BYTES, error) &&
           hand_in(reader->ingest, reader->nodes, sizeof(Node), error);
}

static bool keep(Reader *reader, GByteArray *batch, const void *object, size_t size, GError **error)
{
    if (!reader->ingest)
        return true;
    g_byte_array_append(batch, object, size);
    return batch->len < BATCH_BYTES || flush(reader, error);
}

static bool read_verified(Reader *reader, const PageId *id, void *out, size_t size, GError **error)
{
    return reader->read(out, size, reader->data, error) &&
           (page_id_matches(id, out, size) ||
            fail(error, TINE_ERROR_DAMAGED, "a page does not match its hash"));
}

static bool read_page(Reader *reader, const Visit *visit, GError **error)
{
    uint8_t page[PAGE_BYTES];
    if (!read_verified(reader, &visit->id, page, sizeof page, error))
        return false;
    if (visit->cut_bytes && !bytes_are_zero(page + visit->cut_bytes, PAGE_BYTES - visit->cut_bytes))
        return fail(error, TINE_ERROR_DAMAGED, "a tree goes on past its end");
    return keep(reader, reader->pages, page, sizeof page, error);
}

static bool read_object(const Visit *visit, Node *node, void *data, GError **error)
{
    Reader *reader = data;
    uint8_t mark;
    if (!reader->read(&mark, 1, reader->data, error))
        return false;
    if (mark == MARK_FOLLOWS)
        return visit->height == 0 ? read_page(reader, visit, error)
                                  : read_verified(reader, &visit->id, node, sizeof *node, error);

    const Census *base = reader->pack->base;
    reader->left_out = true;
    return (mark == MARK_IN_BASE && (base ? census_covers(base, visit) : !visit->cut_bytes)) ||
           fail(error, TINE_ERROR_DAMAGED, "a page is missing");
}

static bool keep_node(const Node *node, void *data, GError **error)
{
    Reader *reader = data;
    return keep(reader, reader->nodes, node, sizeof *node, error);
}

bool pack_read(const Pack *pack, PackRead read, void *data, Ingest *ingest, bool *left_out,
               GError **error)
{
    g_autoptr(GByteArray) pages = g_byte_array_new();
    g_autoptr(GByteArray) nodes = g_byte_array_new();
    Reader reader = {pack, read, data, ingest, false, pages, nodes};
    g_autoptr(Census) met = descend_trees(pack, &(Visitor){read_object, keep_node}, &reader, error);
    *left_out = reader.left_out;
    return met && (!ingest || flush(&reader, error));
}
