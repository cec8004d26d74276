#include "cow-store/pack/descent.h"

#include "cow-store/store/objects.h"

#define MAX_TREE_BYTES (UINT64_C(1) << 40)

enum {
    /* 128 GiB of distinct pages, which take 2 GiB to remember. */
    MAX_OBJECTS = 1 << 25,
    OBJECTS_PER_REPORT = 1024,
};

typedef struct {
    PageId id;
    unsigned height;
} Member;

struct Census {
    GHashTable *members;
};

void census_free(Census *census)
{
    g_hash_table_unref(census->members);
    g_free(census);
}

bool census_covers(const Census *census, const Visit *visit)
{
    const Member *member = g_hash_table_lookup(census->members, &visit->id);
    return member && member->height == visit->height && visit->cut_bytes == 0;
}

typedef struct {
    const Pack *pack;
    const Visitor *visitor;
    void *data;
    Census *met;
    uint64_t tree_bytes;
    uint64_t done_bytes; /* of the trees before this one */
    uint64_t total_bytes;
} Descent;

static bool note(Descent *descent, const Visit *visit, uint64_t offset, GError **error)
{
    size_t count = g_hash_table_size(descent->met->members);
    if (count == MAX_OBJECTS)
        return fail(error, TINE_ERROR_EXHAUSTED, "it holds more than 128 GiB of distinct pages");
    g_hash_table_add(descent->met->members,
                     g_memdup2(&(Member){visit->id, visit->height}, sizeof(Member)));
    if (count % OBJECTS_PER_REPORT != 0)
        return true;
    const Pack *pack = descent->pack;
    task_report(pack->task, pack->step, descent->done_bytes + offset, descent->total_bytes);
    return task_check(pack->task, error);
}

static bool descend(Descent *descent, const PageId *id, unsigned height, uint64_t offset,
                    GError **error)
{
    if (page_id_is_zero(id))
        return true;
    if (offset >= descent->tree_bytes)
        return fail(error, TINE_ERROR_DAMAGED, "a tree goes on past its end");
    uint64_t span_bytes = span_at(height) * PAGE_BYTES, left_bytes = descent->tree_bytes - offset;
    Visit visit = {*id, height, left_bytes < span_bytes ? left_bytes : 0};
    if (census_covers(descent->met, &visit))
        return true;

    Node node = {0};
    const Visitor *visitor = descent->visitor;
    if (!note(descent, &visit, offset, error) ||
        !visitor->enter(&visit, &node, descent->data, error))
        return false;
    if (height == 0 || bytes_are_zero(&node, sizeof node))
        return true;
    for (size_t i = 0; i < FANOUT; i++)
        if (!descend(descent, &node.children[i], height - 1, offset + i * (span_bytes / FANOUT),
                     error))
            return false;
    return !visitor->leave || visitor->leave(&node, descent->data, error);
}

Census *descend_trees(const Pack *pack, const Visitor *visitor, void *data, GError **error)
{
    g_autoptr(Census) met = g_new(Census, 1);
    met->members = page_id_set_new(g_free);
    Descent descent = {.pack = pack, .visitor = visitor, .data = data, .met = met};
    for (size_t i = 0; i < pack->count; i++) {
        if (pack->trees[i].size_bytes > MAX_TREE_BYTES) {
            fail(error, TINE_ERROR_DAMAGED, "a tree is larger than 1 TiB");
            return NULL;
        }
        descent.total_bytes += pack->trees[i].size_bytes;
    }
    for (const Tree *tree = pack->trees; tree < pack->trees + pack->count; tree++) {
        descent.tree_bytes = tree->size_bytes;
        if (!descend(&descent, &tree->root, tree_height(tree), 0, error))
            return NULL;
        descent.done_bytes += tree->size_bytes;
    }
    return g_steal_pointer(&met);
}

static bool read_node(const Visit *visit, Node *node, void *store, GError **error)
{
    return visit->height == 0 || store_read_object(store, &visit->id, node, sizeof *node, error);
}

Census *census_take(Store *store, const Tree *trees, size_t count, Task *task, GError **error)
{
    Pack pack = {.trees = trees, .count = count, .task = task, .step = "Reading the base"};
    return descend_trees(&pack, &(Visitor){.enter = read_node}, store, error);
}
