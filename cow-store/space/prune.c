/* A frame's index entries lie on as many leaves as it has objects, so a collection does not remove
 * them with the frame. It goes through the index afterwards, in order, and writes each leaf once.
 * Entries only ever move to a later level, so going from the first to the last misses none. */
#include <string.h>

#include "cow-store/base/fault.h"
#include "cow-store/space/survey.h"

enum {
    ENTRIES_PER_STEP = 32 * 1024
};

typedef struct {
    uint8_t level;
    bool thorough;
    bool removing;
    IndexEntry start;

    IndexEntry reached; /* the highest that stays */
    bool at_end;
    size_t stale_count, wrong_count;
} Step;

static int entry_judge(Transaction *transaction, Step *step, const IndexEntry *entry, bool *stale)
{
    uint64_t number = entry->place >> INDEX_SLOT_BITS;
    size_t slot = entry->place % FRAME_MAX_OBJECTS;
    StoredFrame stored;
    int status = step->thorough ? frame_table_get(transaction, number, &stored)
                                : frame_table_find(transaction, number);
    bool wrong = status == MDB_SUCCESS && step->thorough &&
                 (slot >= stored.frame.count ||
                  index_entry_for(&stored.frame.ids[slot], number, slot).prefix != entry->prefix);
    *stale = wrong || status == MDB_NOTFOUND;
    step->wrong_count += wrong;
    step->stale_count += *stale;
    return status == MDB_NOTFOUND ? MDB_SUCCESS : status;
}

static bool step_run(Transaction *transaction, void *data, GError **error)
{
    Step *step = data;
    step->stale_count = step->wrong_count = 0;
    IndexEntry entry = step->reached = step->start;
    int status = index_move(transaction, step->level, &entry, MDB_GET_BOTH_RANGE);
    for (size_t i = 0; i < ENTRIES_PER_STEP && status == MDB_SUCCESS; i++) {
        bool stale;
        status = entry_judge(transaction, step, &entry, &stale);
        if (status == MDB_SUCCESS && stale && step->removing) {
            entry = step->reached;
            status = transaction_delete_current(transaction, TABLE_INDEX);
            status = status ?: index_move(transaction, step->level, &entry, MDB_GET_BOTH_RANGE);
        } else if (status == MDB_SUCCESS) {
            if (memcmp(&entry, &step->reached, sizeof entry) > 0)
                step->reached = entry;
            status = index_move(transaction, step->level, &entry, MDB_NEXT_DUP);
        }
    }
    step->at_end = status == MDB_NOTFOUND;
    if (status == MDB_SUCCESS && step->stale_count == 0 &&
        memcmp(&step->reached, &step->start, sizeof entry) == 0)
        status = MDB_CORRUPTED; /* it is going round in a circle */
    return step->at_end || transaction_check(transaction, status, error);
}

/* It looks first, so that writers wait only where there is something to remove. */
static bool step_take(Database *database, Step *step, GError **error)
{
    g_autoptr(Transaction) transaction = transaction_begin_read(database, error);
    step->removing = false;
    if (!transaction || !step_run(transaction, step, error))
        return false;
    g_clear_pointer(&transaction, transaction_free);
    step->removing = true;
    return step->stale_count == 0 ||
           (fault_check("gc.prune", error) &&
            database_write(database, SPEND_RESERVE, step_run, step, error));
}

bool survey_prune_index(Survey *survey, uint64_t *wrong_count, GError **error)
{
    for (int level = 0; level < INDEX_LEVEL_COUNT; level++)
        for (Step step = {.level = level, .thorough = wrong_count != NULL}; !step.at_end;
             step.start = step.reached) {
            if (!survey_advance(survey, "Going through the index", level, INDEX_LEVEL_COUNT,
                                error) ||
                !step_take(survey->store->database, &step, error))
                return false;
            if (wrong_count)
                *wrong_count += step.wrong_count;
        }
    return true;
}
