/* Frames are verified on all cores, straight from the database, and those that are damaged or lack
 * index entries are mended. What the store lists is then sound, so tracing a tree is enough to tell
 * whether it is whole. */
#include "cow-store/space/survey.h"
#include "cow-store/store/free-space.h"
#include "cow-store/store/mend.h"
#include "cow-store/store/parallel.h"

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
    bool unreadable; /* LMDB's way to it, or to its index entries */
} Verdict;

typedef struct {
    Database *database;
    size_t count;
    Verdict verdicts[FRAMES_PER_BATCH];
} Batch;

static bool frame_examine(Transaction *transaction, Verdict *verdict, void *content, GError **error)
{
    StoredFrame stored;
    int status = frame_table_get(transaction, verdict->number, &stored);
    if (status != MDB_SUCCESS)
        return status == MDB_NOTFOUND || transaction_check(transaction, status, error);
    verdict->objects = stored.frame.count;
    verdict->bytes = stored.value.mv_size;
    verdict->damaged = !frame_verify(&stored.frame, content);
    g_autoptr(GArray) lacking = g_array_new(false, false, sizeof(IndexEntry));
    if (!verdict->damaged &&
        !frame_find_unindexed(transaction, stored.number, &stored.frame, lacking, error))
        return false;
    verdict->unindexed = lacking->len;
    return true;
}

static bool batch_examine(size_t first, size_t end, void *data, GError **error)
{
    Batch *batch = data;
    auto_pages void *content = pages_new(FRAME_CONTENT_BYTES / PAGE_BYTES);
    for (Verdict *verdict = batch->verdicts + first; verdict < batch->verdicts + end; verdict++) {
        g_autoptr(Transaction) transaction = transaction_begin_read(batch->database, error);
        g_autoptr(GError) cause = NULL;
        if (!transaction)
            return false;
        verdict->unreadable = !frame_examine(transaction, verdict, content, &cause);
        if (verdict->unreadable && !error_is_damage(&cause, error))
            return false;
    }
    return true;
}

static bool is_issued(Transaction *transaction, uint64_t number)
{
    uint64_t last;
    return frame_table_last(transaction, &last) == MDB_SUCCESS && number <= last;
}

/* Lists the frames after `*number`, and moves that on: at the end, to UINT64_MAX. */
static bool batch_fill(Survey *survey, Batch *batch, uint64_t *number, StoreCheck *check,
                       GError **error)
{
    size_t failures = 0;
    for (batch->count = 0; batch->count < FRAMES_PER_BATCH && *number != UINT64_MAX;) {
        g_autoptr(Transaction) transaction = transaction_begin_read(batch->database, error);
        if (!transaction)
            return false;
        StoredFrame stored;
        int status = frame_table_next(transaction, *number, &stored);
        if (status == MDB_SUCCESS && stored.number <= survey->last_frame) {
            batch->verdicts[batch->count++] = (Verdict){.number = *number = stored.number};
            failures = 0;
        } else if (status == MDB_SUCCESS || status == MDB_NOTFOUND ||
                   failures == MAX_UNREADABLE_RUN || *number >= survey->last_frame) {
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

/* A store that cannot be written to must still learn what it has lost. */
static void verdict_enforce(Survey *survey, const Verdict *verdict, bool writable,
                            StoreCheck *check)
{
    check->frames++;
    check->objects += verdict->objects;
    check->bytes += verdict->bytes;
    check->damaged_frames += verdict->damaged;
    check->unreadable_places += verdict->unreadable;
    if (!verdict->damaged && verdict->unindexed == 0)
        return;
    if (writable && frame_mend(survey->store, verdict->number, NULL))
        check->mended_index_entries += verdict->unindexed;
    else if (verdict->damaged)
        g_hash_table_add(survey->unsound, GSIZE_TO_POINTER(verdict->number));
    else
        check->unreadable_places++;
}

bool survey_check(Survey *survey, StoreCheck *check, GError **error)
{
    *check = (StoreCheck){.unreadable_places = survey->blind};
    g_autoptr(GError) cause = NULL;
    bool writable = database_check_structure(survey->store->database, true, &cause);
    if (!writable && !error_is_damage(&cause, error))
        return false;
    check->unreadable_places += !writable;

    g_autofree Batch *batch = g_new(Batch, 1);
    batch->database = survey->store->database;
    for (uint64_t number = 0; number != UINT64_MAX;) {
        if (!survey_advance(survey, "Verifying pages", number, survey->last_frame, error) ||
            !batch_fill(survey, batch, &number, check, error) ||
            !parallel_for(batch->count, FRAMES_PER_STRIDE, batch_examine, batch, error))
            return false;
        for (size_t i = 0; i < batch->count; i++)
            verdict_enforce(survey, &batch->verdicts[i], writable, check);
    }
    if (!writable || survey_prune_index(survey, &check->mended_index_entries, &cause))
        return true;
    check->unreadable_places++;
    return error_is_damage(&cause, error);
}
