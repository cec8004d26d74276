/* The mark phase of the collector, which a check also uses to find what each tree has lost. It
 * marks where an object is stored, and not its id: a bit for each slot of a frame, which takes
 * little memory. A marked node is not entered again, so a snapshot costs only what is new in it. */
#include "cow-store/space/marker.h"

#include "cow-store/store/objects.h"
#include "cow-store/tree/node.h"

enum {
    WAIT_POLL_US = 10 * 1000,
    NODES_PER_REPORT = 1024,
};

struct Marker {
    Store *store;
    Task *task;
    uint64_t last_frame;

    GHashTable *marks;    /* a frame's number -> a bit for each slot */
    GHashTable *damaged;  /* a set of DamagedObject */
    GHashTable *excluded; /* the numbers of damaged frames that could not be repaired */
    bool incomplete;
    bool quiet; /* progress must not be reported */
    uint64_t marked_nodes;
};

/* An object that is missing, or a node over one. */
typedef struct {
    PageId id;
    TreeDamage damage;
} DamagedObject;

/* Damage is no failure here, so that such a store can still be checked. */
static bool last_frame_read(Marker *marker, GError **error)
{
    g_autoptr(Transaction) transaction =
        transaction_begin_read(store_database(marker->store), error);
    if (!transaction)
        return false;
    marker->incomplete = frame_table_last(transaction, &marker->last_frame) != MDB_SUCCESS;
    return true;
}

Marker *marker_begin(Store *store, Task *task, GError **error)
{
    while (!use_tracker_watch(store_use_tracker(store))) {
        if (!task_check(task, error))
            return NULL;
        g_usleep(WAIT_POLL_US);
    }
    g_autoptr(Marker) marker = g_new(Marker, 1);
    *marker = (Marker){
        .store = store,
        .task = task,
        .marks = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .damaged = page_id_set_new(g_free),
        .excluded = g_hash_table_new(NULL, NULL),
    };
    return last_frame_read(marker, error) ? g_steal_pointer(&marker) : NULL;
}

void marker_free(Marker *marker)
{
    database_drop_resident_pages(store_database(marker->store));
    use_tracker_unwatch(store_use_tracker(marker->store));
    g_hash_table_unref(marker->marks);
    g_hash_table_unref(marker->damaged);
    g_hash_table_unref(marker->excluded);
    g_free(marker);
}

Store *marker_store(const Marker *marker)
{
    return marker->store;
}

Task *marker_task(const Marker *marker)
{
    return marker->task;
}

uint64_t marker_last_frame(const Marker *marker)
{
    return marker->last_frame;
}

bool marker_is_incomplete(const Marker *marker)
{
    return marker->incomplete;
}

bool marker_has_met_damage(const Marker *marker)
{
    return g_hash_table_size(marker->damaged) > 0;
}

bool marker_is_damaged(const Marker *marker, const PageId *id)
{
    return g_hash_table_contains(marker->damaged, id);
}

void marker_exclude_frame(Marker *marker, uint64_t frame_number)
{
    g_hash_table_add(marker->excluded, GSIZE_TO_POINTER(frame_number));
}

bool marker_advance(Marker *marker, const char *step, uint64_t done, uint64_t total, GError **error)
{
    if (!marker->quiet)
        task_report(marker->task, step, done, total);
    return task_check(marker->task, error);
}

bool error_is_damage(GError **cause, GError **error)
{
    if (g_error_matches(*cause, TINE_ERROR, TINE_ERROR_DAMAGED)) {
        g_clear_error(cause);
        return true;
    }
    g_propagate_error(error, g_steal_pointer(cause));
    return false;
}

static Place place_of(const Marker *marker, const Location *location, unsigned height)
{
    const Frame *frame = &location->frame;
    if (location->frame_number == 0 ||
        g_hash_table_contains(marker->excluded, GSIZE_TO_POINTER(location->frame_number)))
        return (Place){0};
    if (frame->object_bytes != (height > 0 ? sizeof(Node) : PAGE_BYTES))
        return (Place){.doubtful = true};
    size_t share = frame->compressed_bytes / frame->count + sizeof(PageId) + INDEX_ENTRY_BYTES;
    return (Place){location->frame_number, location->slot, frame->count, share, false};
}

bool marker_locate(Marker *marker, const PageId *ids, size_t count, unsigned height, Place *places,
                   GError **error)
{
    g_autoptr(Transaction) transaction = NULL;
    g_autoptr(GError) cause = NULL;
    Location location = {0};
    for (size_t i = 0; i < count; i++) {
        places[i] = (Place){0};
        if (page_id_is_zero(&ids[i]))
            continue;
        if (!transaction &&
            !(transaction = transaction_begin_read(store_database(marker->store), error)))
            return false;
        if (index_find_near(transaction, &ids[i], &location, &cause)) {
            places[i] = place_of(marker, &location, height);
            continue;
        }
        if (!error_is_damage(&cause, error))
            return false;
        places[i].doubtful = true;
        g_clear_pointer(&transaction, transaction_free); /* it is of no use after a failure */
    }
    return true;
}

bool marker_is_marked(const Marker *marker, uint64_t frame_number, size_t slot)
{
    const uint8_t *bits = g_hash_table_lookup(marker->marks, GSIZE_TO_POINTER(frame_number));
    return bits && bits[slot / 8] >> slot % 8 & 1;
}

/* False if it was marked already. */
static bool place_mark(Marker *marker, const Place *place)
{
    void *key = GSIZE_TO_POINTER(place->frame_number);
    uint8_t *bits = g_hash_table_lookup(marker->marks, key);
    if (!bits)
        g_hash_table_insert(marker->marks, key, bits = g_malloc0(FRAME_MAX_OBJECTS / 8));
    uint8_t before = bits[place->slot / 8];
    bits[place->slot / 8] |= 1 << place->slot % 8;
    return bits[place->slot / 8] != before;
}

static bool row_mark(Marker *marker, const PageId *ids, size_t count, unsigned height,
                     TreeDamage *damage, GError **error);

static bool node_mark(Marker *marker, const PageId *id, unsigned height, TreeDamage *damage,
                      GError **error)
{
    if (++marker->marked_nodes % NODES_PER_REPORT == 0 &&
        !marker_advance(marker, "Following trees", marker->marked_nodes, 0, error))
        return false;
    Node node;
    g_autoptr(GError) cause = NULL;
    if (store_read_object(marker->store, id, &node, sizeof node, &cause))
        return row_mark(marker, node.children, FANOUT, height - 1, damage, error);
    *damage = TREE_DAMAGE_NODES;
    return error_is_damage(&cause, error);
}

static bool object_mark(Marker *marker, const PageId *id, const Place *place, unsigned height,
                        TreeDamage *damage, GError **error)
{
    if (place->frame_number == 0) {
        *damage = height > 0 || place->doubtful ? TREE_DAMAGE_NODES : TREE_DAMAGE_PAGES;
    } else if (!place_mark(marker, place)) {
        const DamagedObject *known = height > 0 ? g_hash_table_lookup(marker->damaged, id) : NULL;
        *damage = known ? known->damage : TREE_DAMAGE_NONE;
    } else if (height > 0 && !node_mark(marker, id, height, damage, error)) {
        return false;
    }
    if (*damage != TREE_DAMAGE_NONE)
        g_hash_table_add(marker->damaged,
                         g_memdup2(&(DamagedObject){*id, *damage}, sizeof(DamagedObject)));
    return true;
}

/* Raises `*damage` to the worst that it finds. */
static bool row_mark(Marker *marker, const PageId *ids, size_t count, unsigned height,
                     TreeDamage *damage, GError **error)
{
    Place places[FANOUT];
    if (!marker_locate(marker, ids, count, height, places, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        TreeDamage found = TREE_DAMAGE_NONE;
        if (!page_id_is_zero(&ids[i]) &&
            !object_mark(marker, &ids[i], &places[i], height, &found, error))
            return false;
        *damage = MAX(*damage, found);
    }
    return true;
}

bool marker_mark_tree(Marker *marker, const Tree *tree, TreeDamage *damage, GError **error)
{
    *damage = TREE_DAMAGE_NONE;
    bool marked = row_mark(marker, &tree->root, 1, tree_height(tree), damage, error);
    marker->incomplete |= !marked || *damage == TREE_DAMAGE_NODES;
    return marked;
}

bool marker_mark_pinned(Marker *marker, bool quiet, GError **error)
{
    g_autoptr(GArray) trees = use_tracker_take_pinned(store_use_tracker(marker->store));
    bool marked = true;
    marker->quiet = quiet;
    for (size_t i = 0; i < trees->len && marked; i++)
        marked = marker_mark_tree(marker, &g_array_index(trees, Tree, i), &(TreeDamage){0}, error);
    marker->quiet = false;
    return marked;
}
