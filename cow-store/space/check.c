/* Frames are verified on all cores, straight from the database, and those that are damaged or lack
 * index entries are repaired. What the store lists is then sound, so marking a tree is enough to
 * tell whether it is whole. */
#include "cow-store/space/marker.h"
#include "cow-store/store/database.h"
#include "cow-store/store/parallel.h"
#include "cow-store/store/repair.h"

enum {
    FRAMES_PER_BATCH = 256,
    FRAMES_PER_STRIDE = 16,
    /* Numbers to try, one by one, for the way past a damaged part of LMDB's tree. */
    MAX_UNREADABLE_RUN = 1 << 16,
};

typedef struct {
    uint64_t number;
    size_t objects, bytes, unindexed;
    bool damaged;
    bool unreadable; /* LMDB cannot reach it, or its index entries */
} FrameReport;

typedef struct {
    Database *database;
    size_t count;
    FrameReport reports[FRAMES_PER_BATCH];
} Batch;

static bool frame_examine(Transaction *transaction, FrameReport *report, void *content,
                          GError **error)
{
    StoredFrame stored;
    int status = frame_table_get(transaction, report->number, &stored);
    if (status != MDB_SUCCESS)
        return status == MDB_NOTFOUND || transaction_check(transaction, status, error);
    report->objects = stored.frame.count;
    report->bytes = stored.value.mv_size;
    report->damaged = !frame_verify(&stored.frame, content);
    g_autoptr(GArray) lacking = g_array_new(false, false, sizeof(IndexEntry));
    if (!report->damaged &&
        !frame_find_unindexed(transaction, stored.number, &stored.frame, lacking, error))
        return false;
    report->unindexed = lacking->len;
    return true;
}

static bool batch_examine(size_t first, size_t end, void *data, GError **error)
{
    Batch *batch = data;
    auto_pages void *content = pages_new(FRAME_CONTENT_BYTES / PAGE_BYTES);
    for (FrameReport *report = batch->reports + first; report < batch->reports + end; report++) {
        g_autoptr(Transaction) transaction = transaction_begin_read(batch->database, error);
        g_autoptr(GError) cause = NULL;
        if (!transaction)
            return false;
        report->unreadable = !frame_examine(transaction, report, content, &cause);
        if (report->unreadable && !error_is_damage(&cause, error))
            return false;
    }
    return true;
}

static bool is_issued(Transaction *transaction, uint64_t number)
{
    uint64_t last;
    return frame_table_last(transaction, &last) == MDB_SUCCESS && number <= last;
}

/* Lists the frames after `*number`, and advances it: at the end, to UINT64_MAX. */
static bool batch_fill(Marker *marker, Batch *batch, uint64_t *number, StoreCheck *check,
                       GError **error)
{
    size_t failures = 0;
    for (batch->count = 0; batch->count < FRAMES_PER_BATCH && *number != UINT64_MAX;) {
        g_autoptr(Transaction) transaction = transaction_begin_read(batch->database, error);
        if (!transaction)
            return false;
        StoredFrame stored;
        int status = frame_table_next(transaction, *number, &stored);
        if (status == MDB_SUCCESS && stored.number <= marker_last_frame(marker)) {
            batch->reports[batch->count++] = (FrameReport){.number = *number = stored.number};
            failures = 0;
        } else if (status == MDB_SUCCESS || status == MDB_NOTFOUND ||
                   failures == MAX_UNREADABLE_RUN || *number >= marker_last_frame(marker)) {
            /* A later frame was added meanwhile, or else a number is garbled. */
            check->unreadable_places += status == MDB_SUCCESS
                                            ? !is_issued(transaction, stored.number)
                                            : status != MDB_NOTFOUND && failures == 0;
            *number = UINT64_MAX;
        } else {
            check->unreadable_places += failures++ == 0;
            ++*number;
        }
    }
    return true;
}

/* Counts the frame, and repairs it if need be. Where that fails, marking still finds the loss. */
static void report_apply(Marker *marker, const FrameReport *report, bool writable,
                         StoreCheck *check)
{
    check->frames++;
    check->objects += report->objects;
    check->bytes += report->bytes;
    check->damaged_frames += report->damaged;
    check->unreadable_places += report->unreadable;
    if (!report->damaged && report->unindexed == 0)
        return;
    if (writable && frame_repair(marker_store(marker), report->number, NULL))
        check->mended_index_entries += report->unindexed;
    else if (report->damaged)
        marker_exclude_frame(marker, report->number);
    else
        check->unreadable_places++;
}

bool space_check(Marker *marker, StoreCheck *check, GError **error)
{
    *check = (StoreCheck){.unreadable_places = marker_is_incomplete(marker)};
    g_autoptr(GError) cause = NULL;
    bool writable = database_check_structure(store_database(marker_store(marker)), true, &cause);
    if (!writable && !error_is_damage(&cause, error))
        return false;
    check->unreadable_places += !writable;

    g_autofree Batch *batch = g_new(Batch, 1);
    batch->database = store_database(marker_store(marker));
    for (uint64_t number = 0; number != UINT64_MAX;) {
        if (!marker_advance(marker, "Verifying pages", number, marker_last_frame(marker), error) ||
            !batch_fill(marker, batch, &number, check, error) ||
            !parallel_for(batch->count, FRAMES_PER_STRIDE, batch_examine, batch, error))
            return false;
        for (size_t i = 0; i < batch->count; i++)
            report_apply(marker, &batch->reports[i], writable, check);
    }
    if (!writable || space_prune_index(marker, &check->mended_index_entries, &cause))
        return true;
    check->unreadable_places++;
    return error_is_damage(&cause, error);
}
