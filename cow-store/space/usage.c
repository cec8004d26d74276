/* Owners share most of their objects, and each must count them all. So every object is looked up
 * once, into a graph in memory, and the owners then go through that. */
#include "cow-store/space/marker.h"
#include "cow-store/store/objects.h"
#include "cow-store/tree/node.h"

typedef struct Branch Branch;

typedef struct {
    Branch *branch; /* NULL for a page */
    uint32_t owner; /* the last that reached it, from 1 */
    unsigned share_bytes : 30;
    bool known : 1;
    bool shared : 1;
} Vertex;

struct Branch {
    uint64_t page_count; /* that are not zeros */
    Vertex *children[FANOUT];
};

typedef struct {
    Marker *marker;
    GHashTable *frames; /* a frame's number -> a Vertex for each slot */
    GPtrArray *branches;
    Usage *usages;
    uint64_t stored_bytes;
} Graph;

static Vertex *vertex_at(Graph *graph, const Place *place)
{
    void *key = GSIZE_TO_POINTER(place->frame_number);
    Vertex *vertices = g_hash_table_lookup(graph->frames, key);
    if (!vertices)
        g_hash_table_insert(graph->frames, key, vertices = g_new0(Vertex, place->slot_count));
    return &vertices[place->slot];
}

static uint64_t vertex_page_count(const Vertex *vertex)
{
    return !vertex ? 0 : vertex->branch ? vertex->branch->page_count : 1;
}

static bool row_load(Graph *graph, const PageId *ids, size_t count, unsigned height, Vertex **row,
                     GError **error);

static bool branch_load(Graph *graph, const PageId *id, unsigned height, Vertex *vertex,
                        GError **error)
{
    Branch *branch = vertex->branch = g_new0(Branch, 1);
    g_ptr_array_add(graph->branches, branch);
    Node node;
    g_autoptr(GError) cause = NULL;
    if (!store_read_object(marker_store(graph->marker), id, &node, sizeof node, &cause))
        return error_is_damage(&cause, error);
    if (!task_check(marker_task(graph->marker), error) ||
        !row_load(graph, node.children, FANOUT, height - 1, branch->children, error))
        return false;
    for (size_t i = 0; i < FANOUT; i++)
        branch->page_count += vertex_page_count(branch->children[i]);
    return true;
}

/* Leaves NULL in `row` for zeros, and for what is missing. */
static bool row_load(Graph *graph, const PageId *ids, size_t count, unsigned height, Vertex **row,
                     GError **error)
{
    Place places[FANOUT];
    if (!marker_locate(graph->marker, ids, count, height, places, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        Vertex *vertex = row[i] = places[i].frame_number ? vertex_at(graph, &places[i]) : NULL;
        if (!vertex || vertex->known)
            continue;
        *vertex = (Vertex){.share_bytes = places[i].share_bytes, .known = true};
        graph->stored_bytes += vertex->share_bytes;
        if (height > 0 && !branch_load(graph, &ids[i], height, vertex, error))
            return false;
    }
    return true;
}

static void vertex_charge(Graph *graph, Vertex *vertex, uint32_t owner)
{
    if (!vertex || vertex->owner == owner)
        return;
    graph->usages[owner - 1].stored_bytes += vertex->share_bytes;
    if (vertex->owner == 0) {
        graph->usages[owner - 1].exclusive_bytes += vertex->share_bytes;
    } else if (!vertex->shared) {
        graph->usages[vertex->owner - 1].exclusive_bytes -= vertex->share_bytes;
        vertex->shared = true;
    }
    vertex->owner = owner;
    for (size_t i = 0; vertex->branch && i < FANOUT; i++)
        vertex_charge(graph, vertex->branch->children[i], owner);
}

static bool owner_measure(Graph *graph, const GArray *trees, uint32_t owner, GError **error)
{
    graph->usages[owner - 1] = (Usage){0};
    for (size_t i = 0; i < trees->len; i++) {
        const Tree *tree = &g_array_index(trees, Tree, i);
        Vertex *root;
        if (!row_load(graph, &tree->root, 1, tree_height(tree), &root, error))
            return false;
        graph->usages[owner - 1].logical_bytes += vertex_page_count(root) * PAGE_BYTES;
        vertex_charge(graph, root, owner);
    }
    return true;
}

bool space_measure(Marker *marker, const GPtrArray *owners, Usage *usages, Usage *total,
                   GError **error)
{
    g_autoptr(GHashTable) frames = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GPtrArray) branches = g_ptr_array_new_with_free_func(g_free);
    Graph graph = {marker, frames, branches, usages, 0};
    for (uint32_t i = 0; i < owners->len; i++)
        if (!marker_advance(marker, "Measuring", i, owners->len, error) ||
            !owner_measure(&graph, owners->pdata[i], i + 1, error))
            return false;

    *total = (Usage){.stored_bytes = graph.stored_bytes};
    for (size_t i = 0; i < owners->len; i++) {
        total->logical_bytes += usages[i].logical_bytes;
        total->exclusive_bytes += usages[i].exclusive_bytes;
    }
    return true;
}
