/* The writer and the reader go through the trees in the same order, by the same function, so the
 * stream needs no ids or lengths. Each object is a tag, and then its content unless the base has
 * it. */
#include "cow-store/pack/pack.h"

#include "cow-store/store/objects.h"
#include "cow-store/tree/node.h"

#define MAX_TREE_BYTES (UINT64_C(1) << 40)

enum {
    /* 128 GiB of distinct pages, which take 2 GiB to remember. */
    MAX_OBJECTS = 1 << 25,
    OBJECTS_PER_REPORT = 1024,
    WRITE_BATCH_BYTES = 16 << 20,
    READ_BATCH_BYTES = 8 << 20,
};

/* The byte before each object. */
typedef enum {
    TAG_FOLLOWS = 0,
    TAG_IN_BASE = 1, /* with all that is beneath it */
} Tag;

/* An object, where a traversal first comes to it. */
typedef struct {
    PageId id;
    unsigned height;
    /* What lies between its start and the end of its tree, if that ends inside it; otherwise 0. It
     * is then visited even if it has been before, to check that all beyond that end is zero. */
    uint64_t cut_bytes;
} Visit;

typedef struct {
    /* Fills `node`, if the object is one. If it is left zero, its children are skipped. */
    bool (*enter)(const Visit *visit, Node *node, void *data, GError **error);
    /* For a node that was filled, after all beneath it. May be NULL. */
    bool (*leave)(const Node *node, void *data, GError **error);
} Visitor;

typedef struct {
    PageId id;
    unsigned height;
} Member;

struct ObjectSet {
    GHashTable *members;
};

void object_set_free(ObjectSet *set)
{
    g_hash_table_unref(set->members);
    g_free(set);
}

/* Whether a pack may leave the object out, given this base. */
static bool object_set_covers(const ObjectSet *set, const Visit *visit)
{
    const Member *member = g_hash_table_lookup(set->members, &visit->id);
    return member && member->height == visit->height && visit->cut_bytes == 0;
}

typedef struct {
    const Pack *pack;
    const Visitor *visitor;
    void *data;
    ObjectSet *visited;
    uint64_t tree_bytes;
    uint64_t done_bytes; /* of the trees before this one */
    uint64_t total_bytes;
} Traversal;

static bool visit_note(Traversal *traversal, const Visit *visit, uint64_t offset, GError **error)
{
    size_t count = g_hash_table_size(traversal->visited->members);
    if (count == MAX_OBJECTS)
        return fail(error, TINE_ERROR_EXHAUSTED, "it holds more than 128 GiB of distinct pages");
    g_hash_table_add(traversal->visited->members,
                     g_memdup2(&(Member){visit->id, visit->height}, sizeof(Member)));
    if (count % OBJECTS_PER_REPORT != 0)
        return true;
    const Pack *pack = traversal->pack;
    task_report(pack->task, pack->step, traversal->done_bytes + offset, traversal->total_bytes);
    return task_check(pack->task, error);
}

static bool traverse(Traversal *traversal, const PageId *id, unsigned height, uint64_t offset,
                     GError **error)
{
    if (page_id_is_zero(id))
        return true;
    if (offset >= traversal->tree_bytes)
        return fail(error, TINE_ERROR_DAMAGED, "a tree goes on past its end");
    uint64_t span_bytes = span_at(height) * PAGE_BYTES, left_bytes = traversal->tree_bytes - offset;
    Visit visit = {*id, height, left_bytes < span_bytes ? left_bytes : 0};
    if (object_set_covers(traversal->visited, &visit))
        return true;

    Node node = {0};
    const Visitor *visitor = traversal->visitor;
    if (!visit_note(traversal, &visit, offset, error) ||
        !visitor->enter(&visit, &node, traversal->data, error))
        return false;
    if (height == 0 || bytes_are_zero(&node, sizeof node))
        return true;
    for (size_t i = 0; i < FANOUT; i++)
        if (!traverse(traversal, &node.children[i], height - 1, offset + i * (span_bytes / FANOUT),
                      error))
            return false;
    return !visitor->leave || visitor->leave(&node, traversal->data, error);
}

/* Goes down the trees in turn, depth first, and skips zeros and what it has visited before. Returns
 * what it visited. */
static ObjectSet *traverse_trees(const Pack *pack, const Visitor *visitor, void *data,
                                 GError **error)
{
    g_autoptr(ObjectSet) visited = g_new(ObjectSet, 1);
    visited->members = page_id_set_new(g_free);
    Traversal traversal = {.pack = pack, .visitor = visitor, .data = data, .visited = visited};
    for (size_t i = 0; i < pack->count; i++) {
        if (pack->trees[i].size_bytes > MAX_TREE_BYTES) {
            fail(error, TINE_ERROR_DAMAGED, "a tree is larger than 1 TiB");
            return NULL;
        }
        traversal.total_bytes += pack->trees[i].size_bytes;
    }
    for (const Tree *tree = pack->trees; tree < pack->trees + pack->count; tree++) {
        traversal.tree_bytes = tree->size_bytes;
        if (!traverse(&traversal, &tree->root, tree_height(tree), 0, error))
            return NULL;
        traversal.done_bytes += tree->size_bytes;
    }
    return g_steal_pointer(&visited);
}

static bool read_node(const Visit *visit, Node *node, void *store, GError **error)
{
    return visit->height == 0 || store_read_object(store, &visit->id, node, sizeof *node, error);
}

ObjectSet *object_set_of_trees(Store *store, const Tree *trees, size_t count, Task *task,
                               GError **error)
{
    Pack pack = {.trees = trees, .count = count, .task = task, .step = "Reading the base"};
    return traverse_trees(&pack, &(Visitor){.enter = read_node}, store, error);
}

/* Writing. Pages are read by the batch, so that all cores decompress them. Until then, each has a
 * gap in the output. */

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

static bool writer_flush(Writer *writer, GError **error)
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
    uint8_t tag = writer->pack->base && object_set_covers(writer->pack->base, visit) ? TAG_IN_BASE
                                                                                     : TAG_FOLLOWS;
    g_byte_array_append(output, &tag, 1);
    if (tag == TAG_FOLLOWS && visit->height > 0) {
        if (!store_read_object(writer->store, &visit->id, node, sizeof *node, error))
            return false;
        g_byte_array_append(output, (const uint8_t *)node, sizeof *node);
    } else if (tag == TAG_FOLLOWS) {
        PageRequest request = {visit->id, writer->gaps->len};
        g_array_append_val(writer->requests, request);
        g_array_append_val(writer->gaps, output->len);
        g_byte_array_set_size(output, output->len + PAGE_BYTES);
    }
    return output->len < WRITE_BATCH_BYTES || writer_flush(writer, error);
}

bool pack_write(const Pack *pack, Store *store, PackWrite write, void *data, GError **error)
{
    g_autoptr(GByteArray) output = g_byte_array_new();
    g_autoptr(GArray) requests = g_array_new(false, false, sizeof(PageRequest));
    g_autoptr(GArray) gaps = g_array_new(false, false, sizeof(guint));
    Writer writer = {pack, store, write, data, output, requests, gaps};
    g_autoptr(ObjectSet) visited =
        traverse_trees(pack, &(Visitor){.enter = write_object}, &writer, error);
    return visited && writer_flush(&writer, error);
}

/* Reading. Objects go into the ingest by the batch, and a node only after its children. */

typedef struct {
    const Pack *pack;
    PackRead read;
    void *data;
    Ingest *ingest;
    bool left_out;
    GByteArray *pages;
    GByteArray *nodes;
} Reader;

static bool batch_ingest(Ingest *ingest, GByteArray *batch, size_t object_bytes, GError **error)
{
    size_t count = batch->len / object_bytes;
    g_autofree PageId *ids = g_new(PageId, count);
    bool added = ingest_add(ingest, batch->data, object_bytes, count, ids, error);
    g_byte_array_set_size(batch, 0);
    return added;
}

static bool reader_flush(Reader *reader, GError **error)
{
    return batch_ingest(reader->ingest, reader->pages, PAGE_BYTES, error) &&
           batch_ingest(reader->ingest, reader->nodes, sizeof(Node), error);
}

static bool batch_add(Reader *reader, GByteArray *batch, const void *object, size_t size,
                      GError **error)
{
    if (!reader->ingest)
        return true;
    g_byte_array_append(batch, object, size);
    return batch->len < READ_BATCH_BYTES || reader_flush(reader, error);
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
    return batch_add(reader, reader->pages, page, sizeof page, error);
}

static bool read_object(const Visit *visit, Node *node, void *data, GError **error)
{
    Reader *reader = data;
    uint8_t tag;
    if (!reader->read(&tag, 1, reader->data, error))
        return false;
    if (tag == TAG_FOLLOWS)
        return visit->height == 0 ? read_page(reader, visit, error)
                                  : read_verified(reader, &visit->id, node, sizeof *node, error);

    const ObjectSet *base = reader->pack->base;
    reader->left_out = true;
    return (tag == TAG_IN_BASE && (base ? object_set_covers(base, visit) : !visit->cut_bytes)) ||
           fail(error, TINE_ERROR_DAMAGED, "a page is missing");
}

static bool batch_add_node(const Node *node, void *data, GError **error)
{
    Reader *reader = data;
    return batch_add(reader, reader->nodes, node, sizeof *node, error);
}

bool pack_read(const Pack *pack, PackRead read, void *data, Ingest *ingest, bool *left_out,
               GError **error)
{
    g_autoptr(GByteArray) pages = g_byte_array_new();
    g_autoptr(GByteArray) nodes = g_byte_array_new();
    Reader reader = {pack, read, data, ingest, false, pages, nodes};
    g_autoptr(ObjectSet) visited =
        traverse_trees(pack, &(Visitor){read_object, batch_add_node}, &reader, error);
    *left_out = reader.left_out;
    return visited && (!ingest || reader_flush(&reader, error));
}
