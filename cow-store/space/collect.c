/* Mark and sweep, beside ingests. For each batch of frames that have unmarked objects:
 *
 *   1. Condemn them, passing over those that an ingest has a lease on.
 *   2. Trace what has been pinned since the last time.
 *   3. In one transaction, remove them and store their marked objects anew.
 *
 * After step 1, a new tree can be made only of trees that were kept at that moment, and of frames
 * that are not condemned. So after step 2 the marks in these frames are final. Nothing is written
 * but in step 3, which changes no tree's content, so a crash leaves nothing to recover. */
#include "cow-store/space/sweep.h"
#include "cow-store/store/free-space.h"
#include "cow-store/store/mend.h"
#include "cow-store/store/records.h"

enum {
    FRAMES_PER_LOOK = 4096
};

typedef struct {
    const char *step;
    bool moves; /* it also takes frames that are only partly dead */
    size_t batch_frames;
} Pass;

/* The first takes hardly any room, and makes some for the second. */
static const Pass PASSES[] = {
    {"Removing dead frames", false, 256},
    {"Repacking frames", true, 32},
};

static bool fail_blind(GError **error, const char *what)
{
    return fail(error, TINE_ERROR_DAMAGED,
                "%s is damaged, and hides which pages are in use; run 'tine fsck', and remove what "
                "it names",
                what);
}

static bool pins_trace(Survey *survey, GError **error)
{
    g_autoptr(GArray) trees = ledger_take_pinned(survey->store->ledger);
    Harm harm;
    for (size_t i = 0; i < trees->len; i++)
        if (!survey_trace(survey, &g_array_index(trees, Tree, i), &harm, error))
            return false;
    return !survey->blind || fail_blind(error, "a tree");
}

static bool pass_wants(const Survey *survey, const Pass *pass, const StoredFrame *stored)
{
    size_t live_count = 0;
    for (size_t slot = 0; slot < stored->frame.count; slot++)
        live_count += survey_is_marked(survey, stored->number, slot);
    return live_count < stored->frame.count && (pass->moves || live_count == 0);
}

/* Looks at the frames after `*number`, and moves that on. */
static bool batch_condemn(Survey *survey, const Pass *pass, uint64_t *number, GArray *batch,
                          GError **error)
{
    g_autoptr(Transaction) transaction = transaction_begin_read(survey->store->database, error);
    if (!transaction)
        return false;
    for (size_t i = 0; i < FRAMES_PER_LOOK && batch->len < pass->batch_frames; i++) {
        StoredFrame stored;
        int status = frame_table_next(transaction, *number, &stored);
        if (status != MDB_SUCCESS && status != MDB_NOTFOUND)
            return transaction_check(transaction, status, error);
        if (status == MDB_NOTFOUND || stored.number > survey->last_frame) {
            *number = survey->last_frame;
            break;
        }
        *number = stored.number;
        if (pass_wants(survey, pass, &stored) && ledger_condemn(survey->store->ledger, *number))
            g_array_append_val(batch, *number);
    }
    return true;
}

static bool batch_collect(Survey *survey, const Pass *pass, uint64_t *number, Collected *collected,
                          GError **error)
{
    g_autoptr(GArray) batch = g_array_new(false, false, sizeof(uint64_t));
    survey->quiet = true;
    bool done = batch_condemn(survey, pass, number, batch, error) && pins_trace(survey, error) &&
                survey_sweep(survey, batch, collected, error);
    survey->quiet = false;
    ledger_absolve(survey->store->ledger);
    return done;
}

/* On a full disk the space that is free in the file may be in pieces too small for a frame. As
 * holes it serves anywhere, so a batch that found no room gets a second try. */
static bool batch_collect_in_any_room(Survey *survey, const Pass *pass, uint64_t *number,
                                      Collected *collected, GError **error)
{
    uint64_t start = *number;
    g_autoptr(GError) cause = NULL;
    if (batch_collect(survey, pass, number, collected, &cause))
        return true;
    if (cause->code != TINE_ERROR_EXHAUSTED) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    *number = start;
    return survey_compact(survey, &(uint64_t){0}, error) &&
           batch_collect(survey, pass, number, collected, error);
}

bool survey_collect(Survey *survey, Collected *collected, GError **error)
{
    *collected = (Collected){0};
    if (!database_check_structure(survey->store->database, true, error))
        return false;
    g_auto(GStrv) damaged = records_list_damaged(survey->store, error);
    if (!damaged)
        return false;
    if (*damaged)
        return fail_blind(error, "a record");
    if (!pins_trace(survey, error))
        return false;

    for (const Pass *pass = PASSES; pass < PASSES + G_N_ELEMENTS(PASSES); pass++)
        for (uint64_t number = 0; number < survey->last_frame;)
            if (!survey_advance(survey, pass->step, number, survey->last_frame, error) ||
                !batch_collect_in_any_room(survey, pass, &number, collected, error))
                return false;
    return frames_mend_suspects(survey->store, error) && survey_prune_index(survey, NULL, error) &&
           (database_refill_reserve(survey->store->database) ||
            survey_compact(survey, &(uint64_t){0}, error));
}
