/* Tracing marks places, not ids: a bit for each object, so that it takes little memory. A marked
 * node is not entered again, which makes a snapshot cost only what is new in it. */
#include "cow-store/space/survey.h"

#include "cow-store/store/objects.h"
#include "cow-store/store/resident.h"
#include "cow-store/tree/node.h"

enum {
    TURN_POLL_US = 10 * 1000,
    NODES_PER_REPORT = 1024,
};

typedef struct {
    PageId id;
    Harm harm;
} Harmed;

/* A store that is too damaged to tell can still be checked. */
static bool last_frame_read(Survey *survey, GError **error)
{
    g_autoptr(Transaction) transaction = transaction_begin_read(survey->store->database, error);
    if (!transaction)
        return false;
    survey->blind = frame_table_last(transaction, &survey->last_frame) != MDB_SUCCESS;
    return true;
}

Survey *survey_begin(Store *store, Task *task, GError **error)
{
    while (pthread_mutex_trylock(&store->survey_mutex) != 0) {
        if (!task_check(task, error))
            return NULL;
        g_usleep(TURN_POLL_US);
    }
    g_autoptr(Survey) survey = g_new(Survey, 1);
    *survey = (Survey){
        .store = store,
        .task = task,
        .marks = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .harmed = page_id_set_new(g_free),
        .unsound = g_hash_table_new(NULL, NULL),
    };
    ledger_watch(store->ledger);
    return last_frame_read(survey, error) ? g_steal_pointer(&survey) : NULL;
}

void survey_free(Survey *survey)
{
    database_shed_pages(survey->store->database);
    ledger_unwatch(survey->store->ledger);
    pthread_mutex_unlock(&survey->store->survey_mutex);
    g_hash_table_unref(survey->marks);
    g_hash_table_unref(survey->harmed);
    g_hash_table_unref(survey->unsound);
    g_free(survey);
}

bool survey_advance(Survey *survey, const char *step, uint64_t done, uint64_t total, GError **error)
{
    if (!survey->quiet)
        task_report(survey->task, step, done, total);
    return task_check(survey->task, error);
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

static Place place_of(const Survey *survey, const Location *location, unsigned height)
{
    const Frame *frame = &location->frame;
    if (location->frame_number == 0 ||
        g_hash_table_contains(survey->unsound, GSIZE_TO_POINTER(location->frame_number)))
        return (Place){0};
    if (frame->object_bytes != (height > 0 ? sizeof(Node) : PAGE_BYTES))
        return (Place){.doubtful = true};
    size_t share = frame->compressed_bytes / frame->count + sizeof(PageId) + INDEX_ENTRY_BYTES;
    return (Place){location->frame_number, location->slot, frame->count, share, false};
}

bool survey_locate(Survey *survey, const PageId *ids, size_t count, unsigned height, Place *places,
                   GError **error)
{
    g_autoptr(Transaction) transaction = NULL;
    g_autoptr(GError) cause = NULL;
    Location location = {0};
    for (size_t i = 0; i < count; i++) {
        places[i] = (Place){0};
        if (page_id_is_zero(&ids[i]))
            continue;
        if (!transaction && !(transaction = transaction_begin_read(survey->store->database, error)))
            return false;
        if (index_find_near(transaction, &ids[i], &location, &cause)) {
            places[i] = place_of(survey, &location, height);
            continue;
        }
        if (!error_is_damage(&cause, error))
            return false;
        places[i].doubtful = true;
        g_clear_pointer(&transaction, transaction_free); /* it is of no use after a failure */
    }
    return true;
}

bool survey_is_marked(const Survey *survey, uint64_t frame_number, size_t slot)
{
    const uint8_t *bits = g_hash_table_lookup(survey->marks, GSIZE_TO_POINTER(frame_number));
    return bits && bits[slot / 8] >> slot % 8 & 1;
}

/* False if it was marked already. */
static bool place_mark(Survey *survey, const Place *place)
{
    void *key = GSIZE_TO_POINTER(place->frame_number);
    uint8_t *bits = g_hash_table_lookup(survey->marks, key);
    if (!bits)
        g_hash_table_insert(survey->marks, key, bits = g_malloc0(FRAME_MAX_OBJECTS / 8));
    uint8_t before = bits[place->slot / 8];
    bits[place->slot / 8] |= 1 << place->slot % 8;
    return bits[place->slot / 8] != before;
}

static bool row_trace(Survey *survey, const PageId *ids, size_t count, unsigned height, Harm *harm,
                      GError **error);

static bool node_trace(Survey *survey, const PageId *id, unsigned height, Harm *harm,
                       GError **error)
{
    if (++survey->traced_nodes % NODES_PER_REPORT == 0 &&
        !survey_advance(survey, "Following trees", survey->traced_nodes, 0, error))
        return false;
    Node node;
    g_autoptr(GError) cause = NULL;
    if (store_read_object(survey->store, id, &node, sizeof node, &cause))
        return row_trace(survey, node.children, FANOUT, height - 1, harm, error);
    *harm = HARM_NODES;
    return error_is_damage(&cause, error);
}

static bool object_trace(Survey *survey, const PageId *id, const Place *place, unsigned height,
                         Harm *harm, GError **error)
{
    if (place->frame_number == 0) {
        *harm = height > 0 || place->doubtful ? HARM_NODES : HARM_PAGES;
    } else if (!place_mark(survey, place)) {
        const Harmed *known = height > 0 ? g_hash_table_lookup(survey->harmed, id) : NULL;
        *harm = known ? known->harm : HARM_NONE;
    } else if (height > 0 && !node_trace(survey, id, height, harm, error)) {
        return false;
    }
    if (*harm != HARM_NONE)
        g_hash_table_add(survey->harmed, g_memdup2(&(Harmed){*id, *harm}, sizeof(Harmed)));
    return true;
}

/* Raises `*harm` to the worst that it finds. */
static bool row_trace(Survey *survey, const PageId *ids, size_t count, unsigned height, Harm *harm,
                      GError **error)
{
    Place places[FANOUT];
    if (!survey_locate(survey, ids, count, height, places, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        Harm found = HARM_NONE;
        if (!page_id_is_zero(&ids[i]) &&
            !object_trace(survey, &ids[i], &places[i], height, &found, error))
            return false;
        *harm = MAX(*harm, found);
    }
    return true;
}

bool survey_trace(Survey *survey, const Tree *tree, Harm *harm, GError **error)
{
    *harm = HARM_NONE;
    bool traced = row_trace(survey, &tree->root, 1, tree_height(tree), harm, error);
    survey->blind |= !traced || *harm == HARM_NODES;
    return traced;
}
