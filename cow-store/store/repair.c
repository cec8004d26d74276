/* A damaged frame that still decompresses is rewritten under its number, with each slot named by
 * what it now holds. An object whose id was damaged is thus restored, and one whose content was
 * damaged becomes garbage. Nothing moves, so leases and a collection's marks stay true. Any other
 * damaged frame is removed. */
#include "cow-store/store/repair.h"

#include <inttypes.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/store/index.h"
#include "cow-store/store/signal-guard.h"

/* Drops the frame's index entries, except where `kept` has the same id in that slot. */
static int entries_drop(Transaction *transaction, const StoredFrame *stored, const PageId *kept)
{
    for (size_t slot = 0; slot < stored->frame.count; slot++) {
        const PageId *id = &stored->frame.ids[slot];
        if (kept && page_id_equal(id, &kept[slot]))
            continue;
        int status = index_seek(transaction, index_entry_for(id, stored->number, slot));
        status = status ?: transaction_delete_current(transaction, TABLE_INDEX);
        if (status != MDB_SUCCESS && status != MDB_NOTFOUND)
            return status;
    }
    return MDB_SUCCESS;
}

bool frame_remove(Transaction *transaction, uint64_t number, GError **error)
{
    StoredFrame stored;
    int status = frame_table_get(transaction, number, &stored);
    if (status != MDB_SUCCESS)
        return status == MDB_NOTFOUND || transaction_check(transaction, status, error);
    if (transaction_can_free(transaction, &stored.value))
        status = frame_table_delete(transaction, number);
    else
        status =
            entries_drop(transaction, &stored, NULL) ?: frame_table_retire(transaction, number);
    return transaction_check(transaction, status, error);
}

bool frame_find_unindexed(Transaction *transaction, uint64_t number, const Frame *frame,
                          GArray *lacking, GError **error)
{
    for (size_t slot = 0; slot < frame->count; slot++) {
        IndexEntry entry = index_entry_for(&frame->ids[slot], number, slot);
        int status = index_seek(transaction, entry);
        if (status == MDB_NOTFOUND)
            g_array_append_val(lacking, entry);
        else if (!transaction_check(transaction, status, error))
            return false;
    }
    return true;
}

static bool frame_index(Transaction *transaction, uint64_t number, const Frame *frame,
                        GError **error)
{
    g_autoptr(GArray) lacking = g_array_new(false, false, sizeof(IndexEntry));
    return frame_find_unindexed(transaction, number, frame, lacking, error) &&
           transaction_check(transaction, index_insert(transaction, lacking), error);
}

static bool frame_rehash(Transaction *transaction, const StoredFrame *stored,
                         const uint8_t *content, GError **error)
{
    size_t count = stored->frame.count, size = stored->frame.object_bytes;
    PageId ids[FRAME_MAX_OBJECTS];
    FrameObject objects[FRAME_MAX_OBJECTS];
    for (size_t slot = 0; slot < count; slot++) {
        ids[slot] = page_id_of(content + slot * size, size);
        objects[slot] = (FrameObject){&ids[slot], content + slot * size};
    }
    g_autoptr(GBytes) encoded = frame_compress(objects, count, size);
    int status = entries_drop(transaction, stored, ids);
    status = status ?: frame_table_replace(transaction, stored->number, encoded);
    return transaction_check(transaction, status, error) &&
           frame_index(transaction, stored->number, &(Frame){.count = count, .ids = ids}, error);
}

/* Keeps the damaged bytes for recovery by hand. A failure does not stop the repair. */
static void frame_save(const Store *store, const StoredFrame *stored)
{
    g_autofree char *folder = g_build_filename(store_directory(store), "damaged", NULL);
    g_autofree char *path = g_strdup_printf("%s/frame-%" PRIu64, folder, stored->number);
    size_t size = MIN(stored->value.mv_size, 2 * (size_t)FRAME_CONTENT_BYTES);
    if (mapping_is_readable(stored->value.mv_data, size) && directory_make(folder, 0700, NULL))
        file_save(path, stored->value.mv_data, size, NULL);
}

typedef struct {
    Store *store;
    uint64_t number;
} Repair;

static bool repair_write(Transaction *transaction, void *data, GError **error)
{
    Repair *repair = data;
    StoredFrame stored;
    int status = frame_table_next(transaction, repair->number - 1, &stored);
    if (status == MDB_NOTFOUND || (status == MDB_SUCCESS && stored.number != repair->number))
        return true;
    if (!transaction_check(transaction, status, error) || !fault_check("store.repair", error))
        return false;

    auto_pages void *content = pages_new(FRAME_CONTENT_BYTES / PAGE_BYTES);
    if (frame_verify(&stored.frame, content))
        return frame_index(transaction, stored.number, &stored.frame, error);
    use_tracker_break_leases(store_use_tracker(repair->store), stored.number);
    frame_save(repair->store, &stored);
    if (transaction_can_free(transaction, &stored.value) && frame_is_readable(&stored.frame) &&
        frame_decompress(&stored.frame, content))
        return frame_rehash(transaction, &stored, content, error);
    return frame_remove(transaction, stored.number, error);
}

bool frame_repair(Store *store, uint64_t number, GError **error)
{
    Repair repair = {store, number};
    use_tracker_add_suspect(store_use_tracker(store), number);
    if (!database_write(store_database(store), SPEND_RESERVE, repair_write, &repair, error))
        return false;
    fault_point("store.repaired");
    use_tracker_note_repaired(store_use_tracker(store), number);
    return true;
}

bool frames_repair_suspects(Store *store, GError **error)
{
    for (uint64_t number; (number = use_tracker_find_suspect(store_use_tracker(store)));)
        if (!frame_repair(store, number, error))
            return false;
    return true;
}
