#include "cow-store/space/survey.h"
#include "cow-store/store/free-space.h"

enum {
    /* LMDB's lock is not fair: without a pause, a writer that waits would not get it. */
    PAUSE_US = 1000
};

bool survey_compact(Survey *survey, uint64_t *returned_bytes, GError **error)
{
    Database *database = survey->store->database;
    g_autoptr(GError) cause = NULL;
    /* With no room even for that, what is ripe already can still go. */
    if (!free_space_ripen(database, &cause) && cause->code != TINE_ERROR_EXHAUSTED) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    Punching punching = {0};
    do {
        if (!survey_advance(survey, "Giving space back", punching.offset, punching.end, error) ||
            !free_space_punch(database, &punching, error))
            return false;
        database_refill_reserve(database);
        g_usleep(PAUSE_US);
    } while (punching.offset < punching.end);
    *returned_bytes = punching.returned_bytes;
    return true;
}

bool store_compact(Store *store, Task *task, uint64_t *returned_bytes, GError **error)
{
    g_autoptr(Survey) survey = survey_begin(store, task, error);
    return survey && database_check_structure(store->database, true, error) &&
           survey_compact(survey, returned_bytes, error);
}
