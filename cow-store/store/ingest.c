/* Objects come in by the batch, in three steps: all cores hash them and look them up, one thread
 * picks those that are new, and all cores pack these into frames. Frames wait in memory for a
 * commit, so the write transaction is never held while anything is hashed or compressed. When
 * enough are waiting, a thread commits them while the next are gathered, so that the cores work
 * while the disk does.
 *
 * Two ingests that meet the same new page at the same time both store it. Either copy will do. */
#include "cow-store/store/ingest.h"

#include <pthread.h>
#include <string.h>

#include "cow-store/base/fault.h"
#include "cow-store/store/index.h"
#include "cow-store/store/objects.h"
#include "cow-store/store/parallel.h"
#include "cow-store/store/repair.h"

enum {
    BATCH_OBJECTS = 8192,
    BYTES_PER_STRIDE = 256 * 1024,
    MAX_PENDING_BYTES = 32 << 20,
    MAX_PENDING_OBJECTS = 64 * 1024,
};

/* An object that is not yet committed. */
typedef struct {
    PageId id;
    size_t node_bytes; /* 0 for a page, whose content is never asked for */
    uint8_t node[];
} PendingObject;

/* The objects that go into one commit. */
typedef struct {
    GHashTable *objects; /* a set of PendingObject */
    GPtrArray *frames;   /* GBytes: the objects, encoded */
    size_t bytes;
} Pending;

struct Ingest {
    Store *store;
    Lease *lease;    /* on the frames that it has found objects in, or added */
    GPtrArray *pins; /* on the trees that it builds on, and those that it has made and committed */
    GArray *made;    /* the Trees that it has made since the last commit */
    uint64_t added_bytes;
    Pending gathered;
    Pending sent; /* does not change while the committer runs */
    bool committing;
    pthread_t committer;
    GError *commit_error; /* the committer's until it is joined */
};

typedef struct {
    const Ingest *ingest;
    const uint8_t *objects;
    size_t object_bytes;
    size_t count;
    PageId *ids;
    bool *stored;       /* for each object, whether the store has it */
    FrameObject *fresh; /* the objects to pack */
    void **frames;      /* where their frames go */
} Batch;

static Pending pending_new(void)
{
    return (Pending){
        .objects = page_id_set_new(g_free),
        .frames = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref),
    };
}

static void pending_empty(Pending *pending)
{
    g_hash_table_remove_all(pending->objects);
    g_ptr_array_set_size(pending->frames, 0);
    pending->bytes = 0;
}

static void pending_clear(Pending *pending)
{
    g_hash_table_unref(pending->objects);
    g_ptr_array_unref(pending->frames);
}

Ingest *ingest_new(Store *store)
{
    Ingest *ingest = g_new(Ingest, 1);
    *ingest = (Ingest){
        .store = store,
        .lease = lease_new(store_use_tracker(store)),
        .pins = g_ptr_array_new_with_free_func((GDestroyNotify)pin_free),
        .made = g_array_new(false, false, sizeof(Tree)),
        .gathered = pending_new(),
        .sent = pending_new(),
    };
    return ingest;
}

/* Waits for the commit in the background, if there is one. */
static bool ingest_wait(Ingest *ingest, GError **error)
{
    if (ingest->committing)
        pthread_join(ingest->committer, NULL);
    ingest->committing = false;
    if (ingest->commit_error) {
        g_propagate_error(error, g_error_copy(ingest->commit_error));
        return false;
    }
    pending_empty(&ingest->sent);
    return true;
}

void ingest_free(Ingest *ingest)
{
    ingest_wait(ingest, NULL);
    g_clear_error(&ingest->commit_error);
    pending_clear(&ingest->gathered);
    pending_clear(&ingest->sent);
    g_array_unref(ingest->made);
    g_ptr_array_unref(ingest->pins);
    lease_free(ingest->lease);
    g_free(ingest);
}

Store *ingest_store(const Ingest *ingest)
{
    return ingest->store;
}

void ingest_build_on(Ingest *ingest, const Tree *base)
{
    for (size_t i = 0; i < ingest->made->len; i++)
        if (page_id_equal(&g_array_index(ingest->made, Tree, i).root, &base->root))
            return;
    g_ptr_array_add(ingest->pins, pin_new(ingest->store, base, 1));
}

void ingest_note_made(Ingest *ingest, const Tree *tree)
{
    g_array_append_val(ingest->made, *tree);
}

static const PendingObject *pending_find(const Ingest *ingest, const PageId *id)
{
    return g_hash_table_lookup(ingest->gathered.objects, id)
               ?: g_hash_table_lookup(ingest->sent.objects, id);
}

uint64_t ingest_added_bytes(const Ingest *ingest)
{
    return ingest->added_bytes;
}

/* A node with a new child is new as well, so it need not be looked up. */
static bool has_pending_child(const Batch *batch, size_t index)
{
    if (batch->object_bytes == PAGE_BYTES)
        return false;
    const PageId *children = (const PageId *)(batch->objects + index * batch->object_bytes);
    for (size_t i = 0; i < batch->object_bytes / sizeof *children; i++)
        if (g_hash_table_contains(batch->ingest->gathered.objects, &children[i]))
            return true;
    return false;
}

static bool batch_look_up(Batch *batch, size_t first, size_t end, GError **error)
{
    const Ingest *ingest = batch->ingest;
    g_autoptr(Transaction) transaction =
        transaction_begin_read(store_database(ingest->store), error);
    if (!transaction)
        return false;
    Location location = {0};
    uint64_t leased = 0;
    for (size_t i = first; i < end; i++) {
        batch->stored[i] = page_id_is_zero(&batch->ids[i]);
        if (batch->stored[i] || has_pending_child(batch, i))
            continue;
        if (!index_find_near(transaction, &batch->ids[i], &location, error))
            return false;
        uint64_t number = location.frame_number;
        batch->stored[i] = number != 0 && (number == leased || lease_extend(ingest->lease, number));
        if (batch->stored[i])
            leased = number;
    }
    return true;
}

static bool batch_identify(size_t first, size_t end, void *data, GError **error)
{
    Batch *batch = data;
    for (size_t i = first; i < end; i++)
        batch->ids[i] = page_id_of(batch->objects + i * batch->object_bytes, batch->object_bytes);

    UseTracker *tracker = store_use_tracker(batch->ingest->store);
    for (;;) {
        uint64_t generation = use_tracker_generation(tracker);
        if (!batch_look_up(batch, first, end, error))
            return false;
        if (generation == use_tracker_generation(tracker))
            return true;
    }
}

/* Fills `batch->fresh`, and returns its length. */
static size_t ingest_pick_fresh(Ingest *ingest, Batch *batch)
{
    size_t node_bytes = batch->object_bytes < PAGE_BYTES ? batch->object_bytes : 0;
    size_t fresh = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->stored[i] || pending_find(ingest, &batch->ids[i]))
            continue;
        const uint8_t *content = batch->objects + i * batch->object_bytes;
        PendingObject *object = g_malloc(sizeof *object + node_bytes);
        object->id = batch->ids[i];
        object->node_bytes = node_bytes;
        memcpy(object->node, content, node_bytes);
        g_hash_table_add(ingest->gathered.objects, object);
        batch->fresh[fresh++] = (FrameObject){&batch->ids[i], content};
    }
    return fresh;
}

static bool batch_pack_frame(size_t first, size_t end, void *data, GError **error)
{
    Batch *batch = data;
    batch->frames[first / frame_capacity(batch->object_bytes)] =
        frame_compress(batch->fresh + first, end - first, batch->object_bytes);
    return true;
}

static void ingest_pack(Ingest *ingest, Batch *batch, size_t fresh)
{
    size_t capacity = frame_capacity(batch->object_bytes);
    size_t frame_count = (fresh + capacity - 1) / capacity;
    g_autofree void **frames = batch->frames = g_new(void *, frame_count);
    parallel_for(fresh, capacity, batch_pack_frame, batch, NULL);

    size_t bytes = fresh * INDEX_ENTRY_BYTES;
    for (size_t i = 0; i < frame_count; i++) {
        g_ptr_array_add(ingest->gathered.frames, frames[i]);
        bytes += g_bytes_get_size(frames[i]);
    }
    ingest->gathered.bytes += bytes;
    ingest->added_bytes += bytes;
}

typedef struct {
    const Pending *pending;
    Store *store;
    Lease *lease;
    WriteFunc also;
    void *data;
} Commit;

static bool commit_write(Transaction *transaction, void *data, GError **error)
{
    const Commit *commit = data;
    const Pending *pending = commit->pending;
    if (lease_is_broken(commit->lease))
        return fail(error, TINE_ERROR_DAMAGED,
                    "pages that it shares with the store have turned out damaged; try again");
    if (commit->also && !commit->also(transaction, commit->data, error))
        return false;
    if (pending->frames->len == 0)
        return true;

    uint64_t first;
    if (!store_check_quota(commit->store, pending->bytes, error) ||
        !fault_check("store.add-frames", error) ||
        !index_add_frames(transaction, pending->frames, &first, error))
        return false;
    for (size_t i = 0; i < pending->frames->len; i++)
        lease_extend(commit->lease, first + i);
    return true;
}

/* Commits the frames, within the quota, and adds them to `lease`. Unless `also` is NULL, it writes
 * to the same transaction. */
static bool pending_commit(const Pending *pending, Store *store, Lease *lease, WriteFunc also,
                           void *data, GError **error)
{
    return database_write(store_database(store),
                          pending->frames->len > 0 ? KEEP_RESERVE : SPEND_RESERVE, commit_write,
                          &(Commit){pending, store, lease, also, data}, error);
}

bool ingest_commit(Ingest *ingest, WriteFunc also, void *data, GError **error)
{
    if (!ingest_wait(ingest, error) ||
        !pending_commit(&ingest->gathered, ingest->store, ingest->lease, also, data, error))
        return false;
    pending_empty(&ingest->gathered);
    g_ptr_array_add(ingest->pins,
                    pin_new(ingest->store, (const Tree *)ingest->made->data, ingest->made->len));
    g_array_set_size(ingest->made, 0);
    return true;
}

static void *sent_commit(void *data)
{
    Ingest *ingest = data;
    pending_commit(&ingest->sent, ingest->store, ingest->lease, NULL, NULL, &ingest->commit_error);
    return NULL;
}

static bool ingest_make_room(Ingest *ingest, GError **error)
{
    Pending full = ingest->gathered;
    if (full.bytes < MAX_PENDING_BYTES && g_hash_table_size(full.objects) < MAX_PENDING_OBJECTS)
        return true;
    if (!ingest_wait(ingest, error))
        return false;
    ingest->gathered = ingest->sent;
    ingest->sent = full;
    ingest->committing = pthread_create(&ingest->committer, NULL, sent_commit, ingest) == 0;
    if (!ingest->committing)
        sent_commit(ingest);
    return true;
}

bool ingest_add(Ingest *ingest, const void *objects, size_t object_bytes, size_t count, PageId *ids,
                GError **error)
{
    if (!frames_repair_suspects(ingest->store, error))
        return false;
    g_autofree bool *stored = g_new(bool, MIN(count, BATCH_OBJECTS));
    g_autofree FrameObject *fresh = g_new(FrameObject, MIN(count, BATCH_OBJECTS));
    for (size_t done = 0; done < count; done += BATCH_OBJECTS) {
        Batch batch = {
            .ingest = ingest,
            .objects = (const uint8_t *)objects + done * object_bytes,
            .object_bytes = object_bytes,
            .count = MIN(count - done, BATCH_OBJECTS),
            .ids = ids + done,
            .stored = stored,
            .fresh = fresh,
        };
        if (!ingest_make_room(ingest, error) ||
            !parallel_for(batch.count, BYTES_PER_STRIDE / object_bytes, batch_identify, &batch,
                          error))
            return false;
        ingest_pack(ingest, &batch, ingest_pick_fresh(ingest, &batch));
    }
    return true;
}

typedef struct {
    const Ingest *ingest;
    const PageId *ids;
    uint8_t *out;
    size_t node_bytes;
} NodeRead;

static bool nodes_read(size_t first, size_t end, void *data, GError **error)
{
    const NodeRead *request = data;
    size_t size = request->node_bytes;
    for (size_t i = first; i < end; i++) {
        const PendingObject *object = pending_find(request->ingest, &request->ids[i]);
        uint8_t *out = request->out + i * size;
        if (object && object->node_bytes == size)
            memcpy(out, object->node, size);
        else if (!store_read_object(request->ingest->store, &request->ids[i], out, size, error))
            return false;
    }
    return true;
}

bool ingest_read_nodes(Ingest *ingest, const PageId *ids, size_t count, void *out,
                       size_t node_bytes, GError **error)
{
    return parallel_for(count, BYTES_PER_STRIDE / node_bytes, nodes_read,
                        &(NodeRead){ingest, ids, out, node_bytes}, error);
}
