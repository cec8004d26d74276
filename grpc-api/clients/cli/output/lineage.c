/* The drawing reads like a commit graph. Of a node's children, the snapshot with the most below it
 * goes on in the same column, and only the others are indented. Each of those holds at most half of
 * its parent's nodes, so indentation, and recursion with it, grows with the logarithm of the tree's
 * size and not with its depth. */
#include "grpc-api/clients/cli/output/lineage.h"

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/table.h"

typedef struct Node Node;
struct Node {
    Tine__V1__Resource resource;
    const char *id;
    const char *parent_id;
    const char *image_id;
    Node *parent;
    GQueue children;
    bool in_focus;
    size_t weight; /* the nodes in focus, from this one down; one without any is not shown */
};

struct Lineage {
    Node *nodes;
    size_t count;
    Node top;         /* above the roots */
    GPtrArray *order; /* `top`, then every node after its parent */
};

static Node *lineage_add(Lineage *lineage, Tine__V1__Resource__KindCase kind, const char *id,
                         const char *parent_id, const char *image_id)
{
    Node *node = &lineage->nodes[lineage->count++];
    *node = (Node){.id = id, .parent_id = parent_id, .image_id = image_id};
    tine__v1__resource__init(&node->resource);
    node->resource.kind_case = kind;
    return node;
}

static void lineage_link(Lineage *lineage, const Tine__V1__ListResponse *listing)
{
    g_autoptr(GHashTable) images = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) snapshots = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < listing->n_images; i++) {
        Tine__V1__Image *image = listing->images[i];
        Node *node = lineage_add(lineage, TINE__V1__RESOURCE__KIND_IMAGE, image->id, "", "");
        node->resource.image = image;
        g_hash_table_insert(images, image->id, node);
    }
    for (size_t i = 0; i < listing->n_vms; i++) {
        Tine__V1__Vm *vm = listing->vms[i];
        Node *node =
            lineage_add(lineage, TINE__V1__RESOURCE__KIND_VM, vm->id, vm->snapshot, vm->image_id);
        node->resource.vm = vm;
    }
    for (size_t i = 0; i < listing->n_snapshots; i++) {
        Tine__V1__Snapshot *snapshot = listing->snapshots[i];
        Node *node = lineage_add(lineage, TINE__V1__RESOURCE__KIND_SNAPSHOT, snapshot->id,
                                 snapshot->parent, snapshot->image_id);
        node->resource.snapshot = snapshot;
        g_hash_table_insert(snapshots, snapshot->id, node);
    }
    for (size_t i = 0; i < listing->n_recordings; i++) {
        Tine__V1__Recording *recording = listing->recordings[i];
        Node *node = lineage_add(lineage, TINE__V1__RESOURCE__KIND_RECORDING, recording->id,
                                 recording->parent, recording->image_id);
        node->resource.recording = recording;
    }
    for (Node *node = lineage->nodes; node < lineage->nodes + lineage->count; node++) {
        node->parent = g_hash_table_lookup(snapshots, node->parent_id);
        if (!node->parent)
            node->parent = g_hash_table_lookup(images, node->image_id);
        if (!node->parent)
            node->parent = &lineage->top;
        g_queue_push_tail(&node->parent->children, node);
    }
}

static bool node_is_snapshot(const Node *node)
{
    return node->resource.kind_case == TINE__V1__RESOURCE__KIND_SNAPSHOT;
}

static bool node_matches(const Node *node, const Tine__V1__Resource *focus)
{
    switch (focus->kind_case) {
    case TINE__V1__RESOURCE__KIND_VM:
        return node_is_snapshot(node) ? g_str_equal(node->resource.snapshot->vm_id, focus->vm->id)
                                      : g_str_equal(node->id, focus->vm->id);
    case TINE__V1__RESOURCE__KIND_SNAPSHOT:
        return g_str_equal(node->id, focus->snapshot->id);
    case TINE__V1__RESOURCE__KIND_IMAGE:
        return g_str_equal(node->id, focus->image->id);
    case TINE__V1__RESOURCE__KIND_RECORDING:
        return g_str_equal(node->id, focus->recording->id);
    default:
        return false;
    }
}

static void lineage_weigh(Lineage *lineage, const Tine__V1__Resource *focus)
{
    g_ptr_array_add(lineage->order, &lineage->top);
    for (size_t i = 0; i < lineage->order->len; i++) {
        const Node *node = lineage->order->pdata[i];
        for (GList *link = node->children.head; link; link = link->next) {
            Node *child = link->data;
            child->in_focus = !focus || node->in_focus || node_matches(child, focus);
            g_ptr_array_add(lineage->order, child);
        }
    }
    for (size_t i = lineage->order->len - 1; i > 0; i--) {
        Node *node = lineage->order->pdata[i];
        node->weight += node->in_focus;
        node->parent->weight += node->weight;
        if (node->weight == 0)
            g_queue_remove(&node->parent->children, node);
    }
}

Lineage *lineage_new(const Tine__V1__ListResponse *listing, const Tine__V1__Resource *focus)
{
    Lineage *lineage = g_new0(Lineage, 1);
    lineage->nodes = g_new0(Node, listing->n_images + listing->n_snapshots + listing->n_vms +
                                      listing->n_recordings);
    lineage->order = g_ptr_array_new();
    lineage_link(lineage, listing);
    lineage_weigh(lineage, focus);
    return lineage;
}

void lineage_free(Lineage *lineage)
{
    for (size_t i = 0; i < lineage->count; i++)
        g_queue_clear(&lineage->nodes[i].children);
    g_queue_clear(&lineage->top.children);
    g_ptr_array_unref(lineage->order);
    g_free(lineage->nodes);
    g_free(lineage);
}

static char *snapshot_describe(const Tine__V1__Snapshot *snapshot)
{
    if (snapshot->occasion == TINE__V1__OCCASION__OCCASION_PERIODIC)
        return g_strdup("automatic, periodic");
    if (snapshot->occasion != TINE__V1__OCCASION__OCCASION_CHECKPOINT)
        return g_strdup(snapshot->automatic ? "automatic" : "");
    return g_strconcat("automatic, checkpoint", *snapshot->command ? " before: " : "",
                       snapshot->command, NULL);
}

static void node_draw(const Node *node, const char *margin, Table *table)
{
    const Tine__V1__Resource *resource = &node->resource;
    if (resource->kind_case == TINE__V1__RESOURCE__KIND_VM) {
        g_autofree char *name = g_strconcat(margin, "○ ", resource->vm->name, NULL);
        table_add(table, name, "vm", "", "",
                  enum_word(&tine__v1__vm_state__descriptor, resource->vm->state), NULL);
    } else if (resource->kind_case == TINE__V1__RESOURCE__KIND_IMAGE) {
        g_autofree char *name = g_strconcat(margin, "■ ", resource->image->name, NULL);
        g_autofree char *added = size_format(resource->image->added_bytes);
        table_add(table, name, "image", added, NULL);
    } else if (resource->kind_case == TINE__V1__RESOURCE__KIND_RECORDING) {
        g_autofree char *name = g_strconcat(margin, "▶ ", resource->recording->name, NULL);
        g_autofree char *added = size_format(resource->recording->added_bytes);
        table_add(table, name, "recording", added, NULL);
    } else {
        const Tine__V1__Snapshot *snapshot = resource->snapshot;
        g_autofree char *name = g_strconcat(margin, "● ", snapshot->name, NULL);
        g_autofree char *added = size_format(snapshot->added_bytes);
        g_autofree char *pause = g_strdup_printf("%.1f ms", snapshot->pause_ms);
        g_autofree char *state = snapshot_describe(snapshot);
        table_add(table, name, "snapshot", added, snapshot->has_memory ? pause : "-", state, NULL);
    }
}

/* The child that goes on in the same column, if any. */
static const Node *node_main_child(const Node *node)
{
    const Node *main_child = NULL;
    for (GList *link = node->children.head; link; link = link->next) {
        const Node *child = link->data;
        if (node_is_snapshot(child) && (!main_child || child->weight >= main_child->weight))
            main_child = child;
    }
    return main_child;
}

/* `first_margin` leads to the column's first node, and `margin` stands before every later line. */
static void column_draw(const Node *node, const char *first_margin, const char *margin,
                        Table *table)
{
    for (const char *lead = first_margin; node; lead = margin) {
        node_draw(node, lead, table);
        const Node *main_child = node_main_child(node);
        for (GList *link = node->children.head; link; link = link->next) {
            if (link->data == main_child)
                continue;
            bool last = !main_child && !link->next;
            g_autofree char *branch = g_strconcat(margin, last ? "└─" : "├─", NULL);
            g_autofree char *beside = g_strconcat(margin, last ? "  " : "│ ", NULL);
            column_draw(link->data, branch, beside, table);
        }
        node = main_child;
    }
}

char *lineage_draw(const Lineage *lineage)
{
    g_autoptr(Table) table = table_new();
    table_add(table, "NAME", "KIND", "ADDED", "PAUSE", "STATE", NULL);
    table_mark_headings(table);
    for (GList *link = lineage->top.children.head; link; link = link->next) {
        if (link->prev)
            table_add(table, "", NULL);
        column_draw(link->data, "", "", table);
    }
    return table_format(table);
}

GPtrArray *lineage_list(const Lineage *lineage)
{
    GPtrArray *resources = g_ptr_array_new();
    for (size_t i = 1; i < lineage->order->len; i++) {
        Node *node = lineage->order->pdata[i];
        if (node->weight > 0)
            g_ptr_array_add(resources, &node->resource);
    }
    return resources;
}
