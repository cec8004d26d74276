/* Objects come in by the batch, in three steps: all cores hash them and look them up, one thread
 * picks those that are new, and all cores pack these into frames. Frames wait in memory for a
 * commit, so the write transaction is never held while anything is hashed or compressed. When
 * they make a full load, a thread commits it while the next is gathered, so that the cores work
 * while the disk does.
 *
 * Two ingests that meet the same new page at the same time both store it. Either copy will do. */
#include "cow-store/store/ingest.h"

#include <pthread.h>
#include <string.h>

#include "cow-store/store/index.h"
#include "cow-store/store/load.h"
#include "cow-store/store/mend.h"
#include "cow-store/store/objects.h"
#include "cow-store/store/parallel.h"

enum {
    BATCH_OBJECTS = 8192,
    BYTES_PER_STRIDE = 256 * 1024,
    MAX_HELD_BYTES = 32 << 20,
    MAX_HELD_OBJECTS = 64 * 1024,
};

struct Ingest {
    Store *store;
    Lease *lease;    /* on the frames that it has found objects in, or added */
    GPtrArray *pins; /* on the trees that it builds on, and those that it has made and committed */
    GArray *made;    /* the Trees that it has made since the last commit */
    uint64_t added_bytes;
    Load gathered;
    Load sent; /* does not change while the committer runs */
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

Ingest *ingest_new(Store *store)
{
    Ingest *ingest = g_new(Ingest, 1);
    *ingest = (Ingest){
        .store = store,
        .lease = lease_new(store->ledger),
        .pins = g_ptr_array_new_with_free_func((GDestroyNotify)pin_free),
        .made = g_array_new(false, false, sizeof(Tree)),
        .gathered = load_new(),
        .sent = load_new(),
    };
    return ingest;
}

/* Waits for what it is committing by itself. */
static bool ingest_wait(Ingest *ingest, GError **error)
{
    if (ingest->committing)
        pthread_join(ingest->committer, NULL);
    ingest->committing = false;
    if (ingest->commit_error) {
        g_propagate_error(error, g_error_copy(ingest->commit_error));
        return false;
    }
    load_empty(&ingest->sent);
    return true;
}

void ingest_free(Ingest *ingest)
{
    ingest_wait(ingest, NULL);
    g_clear_error(&ingest->commit_error);
    load_clear(&ingest->gathered);
    load_clear(&ingest->sent);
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

static const Held *held_find(const Ingest *ingest, const PageId *id)
{
    return g_hash_table_lookup(ingest->gathered.held, id)
               ?: g_hash_table_lookup(ingest->sent.held, id);
}

uint64_t ingest_added_bytes(const Ingest *ingest)
{
    return ingest->added_bytes;
}

/* A node over something that the store lacks is new as well, which spares it the look-up. */
static bool is_over_held(const Batch *batch, size_t index)
{
    if (batch->object_bytes == PAGE_BYTES)
        return false;
    const PageId *children = (const PageId *)(batch->objects + index * batch->object_bytes);
    for (size_t i = 0; i < batch->object_bytes / sizeof *children; i++)
        if (g_hash_table_contains(batch->ingest->gathered.held, &children[i]))
            return true;
    return false;
}

static bool batch_look_up(Batch *batch, size_t first, size_t end, GError **error)
{
    const Ingest *ingest = batch->ingest;
    g_autoptr(Transaction) transaction = transaction_begin_read(ingest->store->database, error);
    if (!transaction)
        return false;
    Location location = {0};
    uint64_t leased = 0;
    for (size_t i = first; i < end; i++) {
        batch->stored[i] = page_id_is_zero(&batch->ids[i]);
        if (batch->stored[i] || is_over_held(batch, i))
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

    Ledger *ledger = batch->ingest->store->ledger;
    for (;;) {
        uint64_t era = ledger_era(ledger);
        if (!batch_look_up(batch, first, end, error))
            return false;
        if (era == ledger_era(ledger))
            return true;
    }
}

/* Fills `batch->fresh`, and returns its length. */
static size_t ingest_hold_fresh(Ingest *ingest, Batch *batch)
{
    size_t node_bytes = batch->object_bytes < PAGE_BYTES ? batch->object_bytes : 0;
    size_t fresh = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->stored[i] || held_find(ingest, &batch->ids[i]))
            continue;
        const uint8_t *content = batch->objects + i * batch->object_bytes;
        Held *held = g_malloc(sizeof *held + node_bytes);
        held->id = batch->ids[i];
        held->node_bytes = node_bytes;
        memcpy(held->node, content, node_bytes);
        g_hash_table_add(ingest->gathered.held, held);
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

bool ingest_commit(Ingest *ingest, WriteFunc also, void *data, GError **error)
{
    if (!ingest_wait(ingest, error) ||
        !load_commit(&ingest->gathered, ingest->store, ingest->lease, also, data, error))
        return false;
    load_empty(&ingest->gathered);
    g_ptr_array_add(ingest->pins,
                    pin_new(ingest->store, (const Tree *)ingest->made->data, ingest->made->len));
    g_array_set_size(ingest->made, 0);
    return true;
}

static void *sent_commit(void *data)
{
    Ingest *ingest = data;
    load_commit(&ingest->sent, ingest->store, ingest->lease, NULL, NULL, &ingest->commit_error);
    return NULL;
}

static bool ingest_make_room(Ingest *ingest, GError **error)
{
    Load full = ingest->gathered;
    if (full.bytes < MAX_HELD_BYTES && g_hash_table_size(full.held) < MAX_HELD_OBJECTS)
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
    if (!frames_mend_suspects(ingest->store, error))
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
        ingest_pack(ingest, &batch, ingest_hold_fresh(ingest, &batch));
    }
    return true;
}

typedef struct {
    const Ingest *ingest;
    const PageId *ids;
    uint8_t *out;
    size_t node_bytes;
} Reading;

static bool nodes_read(size_t first, size_t end, void *data, GError **error)
{
    const Reading *reading = data;
    size_t size = reading->node_bytes;
    for (size_t i = first; i < end; i++) {
        const Held *held = held_find(reading->ingest, &reading->ids[i]);
        uint8_t *out = reading->out + i * size;
        if (held && held->node_bytes == size)
            memcpy(out, held->node, size);
        else if (!store_read_object(reading->ingest->store, &reading->ids[i], out, size, error))
            return false;
    }
    return true;
}

bool ingest_read_nodes(Ingest *ingest, const PageId *ids, size_t count, void *out,
                       size_t node_bytes, GError **error)
{
    return parallel_for(count, BYTES_PER_STRIDE / node_bytes, nodes_read,
                        &(Reading){ingest, ids, out, node_bytes}, error);
}
