/* Mark and sweep, while ingests run. For each batch of frames that have unmarked objects:
 *
 *   1. Condemn them, passing over those that an ingest has a lease on.
 *   2. Mark what has been pinned since the last time.
 *   3. In one transaction, remove them and store their marked objects anew.
 *
 * After step 1, a new tree can be made only of trees that were kept at that moment, and of frames
 * that are not condemned. So after step 2 the marks in these frames are final. Nothing is written
 * but in step 3, which changes no tree's content, so a crash leaves nothing to recover.
 *
 * The index is pruned at the end. Freed space stays in the file until it is compacted. */
#include <string.h>

#include "cow-store/base/fault.h"
#include "cow-store/space/marker.h"
#include "cow-store/store/database.h"
#include "cow-store/store/records.h"
#include "cow-store/store/repair.h"

enum {
    FRAMES_PER_READ = 4096,
    ENTRIES_PER_STEP = 32 * 1024,
    /* LMDB's lock is not fair: without a pause, a writer that waits would not get it. */
    PAUSE_US = 1000,
};

/* Sweeping one batch, in one transaction */

/* The frame that marked objects of one size are filling. */
typedef struct {
    size_t object_bytes;
    size_t count;
    PageId ids[FRAME_MAX_OBJECTS];
    uint8_t content[FRAME_CONTENT_BYTES];
} NewFrame;

typedef struct {
    Marker *marker;
    GArray *removed;   /* frame numbers */
    GPtrArray *frames; /* GBytes: the new ones */
    uint64_t dead_count, old_bytes, new_bytes;
    uint64_t sound_frame; /* the last that was verified for holding a copy */
    NewFrame pages, nodes;
    uint8_t content[FRAME_CONTENT_BYTES];
} Sweep;

static void new_frame_finish(Sweep *sweep, NewFrame *target)
{
    if (target->count == 0)
        return;
    FrameObject objects[FRAME_MAX_OBJECTS];
    for (size_t i = 0; i < target->count; i++)
        objects[i] = (FrameObject){&target->ids[i], target->content + i * target->object_bytes};
    GBytes *encoded = frame_compress(objects, target->count, target->object_bytes);
    g_ptr_array_add(sweep->frames, encoded);
    sweep->new_bytes += g_bytes_get_size(encoded) + target->count * INDEX_ENTRY_BYTES;
    target->count = 0;
}

/* Only pages and nodes are ever marked. */
static void object_copy(Sweep *sweep, const Frame *frame, size_t slot)
{
    size_t size = frame->object_bytes;
    NewFrame *target = size == PAGE_BYTES ? &sweep->pages : &sweep->nodes;
    target->object_bytes = size;
    target->ids[target->count] = frame->ids[slot];
    memcpy(target->content + target->count * size, sweep->content + slot * size, size);
    if (++target->count == frame_capacity(size))
        new_frame_finish(sweep, target);
}

/* Leaves the frame's objects in `sweep->content`. */
static bool frame_is_sound(Sweep *sweep, uint64_t number, const Frame *frame)
{
    if (frame_verify(frame, sweep->content))
        return true;
    use_tracker_add_suspect(store_use_tracker(marker_store(sweep->marker)), number);
    return false;
}

/* An unmarked object is needed all the same if it is one that a tree was found to lack, or if it is
 * a second copy, and the marked one is damaged. */
static bool object_may_be_needed(Sweep *sweep, Transaction *transaction, uint64_t number,
                                 const PageId *id)
{
    Location copy;
    if (!index_find_elsewhere(transaction, id, number, &copy, NULL))
        return true;
    if (copy.frame_number == 0)
        return marker_is_damaged(sweep->marker, id);
    if (copy.frame_number == sweep->sound_frame ||
        !marker_is_marked(sweep->marker, copy.frame_number, copy.slot))
        return false;
    if (!frame_is_sound(sweep, copy.frame_number, &copy.frame))
        return true;
    sweep->sound_frame = copy.frame_number;
    return false;
}

static void sweep_add_frame(Sweep *sweep, Transaction *transaction, const StoredFrame *stored)
{
    const Marker *marker = sweep->marker;
    const Frame *frame = &stored->frame;
    size_t live_count = 0;
    for (size_t slot = 0; slot < frame->count; slot++) {
        if (marker_is_marked(marker, stored->number, slot))
            live_count++;
        else if (object_may_be_needed(sweep, transaction, stored->number, &frame->ids[slot]))
            return;
    }
    /* A page that is missing may be one whose id is damaged, in any frame. */
    bool must_read = live_count > 0 || marker_has_met_damage(marker);
    if (live_count == frame->count || (must_read && !frame_is_sound(sweep, stored->number, frame)))
        return;

    for (size_t slot = 0; slot < frame->count; slot++)
        if (marker_is_marked(marker, stored->number, slot))
            object_copy(sweep, frame, slot);
    g_array_append_val(sweep->removed, stored->number);
    sweep->dead_count += frame->count - live_count;
    sweep->old_bytes += stored->value.mv_size + frame->count * INDEX_ENTRY_BYTES;
}

static bool sweep_prepare(Sweep *sweep, const GArray *numbers, GError **error)
{
    for (size_t i = 0; i < numbers->len; i++) {
        g_autoptr(Transaction) transaction =
            transaction_begin_read(store_database(marker_store(sweep->marker)), error);
        if (!transaction)
            return false;
        StoredFrame stored;
        int status = frame_table_get(transaction, g_array_index(numbers, uint64_t, i), &stored);
        if (status == MDB_SUCCESS)
            sweep_add_frame(sweep, transaction, &stored);
        else if (status != MDB_NOTFOUND)
            return transaction_check(transaction, status, error);
    }
    new_frame_finish(sweep, &sweep->pages);
    new_frame_finish(sweep, &sweep->nodes);
    return true;
}

static bool sweep_write(Transaction *transaction, void *data, GError **error)
{
    const Sweep *sweep = data;
    for (size_t i = 0; i < sweep->removed->len; i++)
        if (!frame_remove(transaction, g_array_index(sweep->removed, uint64_t, i), error))
            return false;
    return index_add_frames(transaction, sweep->frames, &(uint64_t){0}, error);
}

/* `numbers` (uint64_t) are condemned, and their marks are final. A frame stays if it has nothing
 * dead, or if damage leaves any doubt about it. Adds to `collected`. */
static bool frames_sweep(Marker *marker, const GArray *numbers, Collected *collected,
                         GError **error)
{
    g_autoptr(GArray) removed = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GPtrArray) frames = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_autofree Sweep *sweep = g_new0(Sweep, 1);
    sweep->marker = marker;
    sweep->removed = removed;
    sweep->frames = frames;
    if (!sweep_prepare(sweep, numbers, error))
        return false;
    if (removed->len == 0)
        return true;
    if (!fault_check("gc.sweep", error) ||
        !database_write(store_database(marker_store(marker)), SPEND_RESERVE, sweep_write, sweep,
                        error))
        return false;
    fault_point("gc.swept");
    collected->freed_objects += sweep->dead_count;
    collected->freed_bytes += sweep->old_bytes - MIN(sweep->old_bytes, sweep->new_bytes);
    return true;
}

/* Pruning the index. A frame's index entries lie on as many leaves as it has objects, so a
 * collection does not remove them with the frame. It goes through the index afterwards, in order,
 * and writes each leaf once. Entries only ever move to a later level, so going from the first to
 * the last misses none. */

typedef struct {
    uint8_t level;
    bool thorough;
    bool removing;
    IndexEntry start;

    IndexEntry reached; /* the highest that stays */
    bool at_end;
    size_t stale_count, wrong_count;
} PruneStep;

static int entry_examine(Transaction *transaction, PruneStep *step, const IndexEntry *entry,
                         bool *stale)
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

static bool prune_step_run(Transaction *transaction, void *data, GError **error)
{
    PruneStep *step = data;
    step->stale_count = step->wrong_count = 0;
    IndexEntry entry = step->reached = step->start;
    int status = index_move(transaction, step->level, &entry, MDB_GET_BOTH_RANGE);
    for (size_t i = 0; i < ENTRIES_PER_STEP && status == MDB_SUCCESS; i++) {
        bool stale;
        status = entry_examine(transaction, step, &entry, &stale);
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

/* A read transaction comes first, so that writers wait only where there is something to remove. */
static bool prune_step_take(Database *database, PruneStep *step, GError **error)
{
    g_autoptr(Transaction) transaction = transaction_begin_read(database, error);
    step->removing = false;
    if (!transaction || !prune_step_run(transaction, step, error))
        return false;
    g_clear_pointer(&transaction, transaction_free);
    step->removing = true;
    return step->stale_count == 0 ||
           (fault_check("gc.prune", error) &&
            database_write(database, SPEND_RESERVE, prune_step_run, step, error));
}

bool space_prune_index(Marker *marker, uint64_t *wrong_count, GError **error)
{
    for (int level = 0; level < INDEX_LEVEL_COUNT; level++)
        for (PruneStep step = {.level = level, .thorough = wrong_count != NULL}; !step.at_end;
             step.start = step.reached) {
            if (!marker_advance(marker, "Going through the index", level, INDEX_LEVEL_COUNT,
                                error) ||
                !prune_step_take(store_database(marker_store(marker)), &step, error))
                return false;
            if (wrong_count)
                *wrong_count += step.wrong_count;
        }
    return true;
}

/* Compacting */

/* The store's structure must have been checked. */
static bool holes_punch(Marker *marker, uint64_t *returned_bytes, GError **error)
{
    Database *database = store_database(marker_store(marker));
    g_autoptr(GError) cause = NULL;
    /* If there is no room even for this commit, what earlier commits freed can still be punched. */
    if (!database_commit_nothing(database, &cause) && cause->code != TINE_ERROR_EXHAUSTED) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    PunchProgress progress = {0};
    do {
        if (!marker_advance(marker, "Giving space back", progress.offset, progress.end, error) ||
            !database_punch_holes(database, &progress, error))
            return false;
        database_refill_reserve(database);
        g_usleep(PAUSE_US);
    } while (progress.offset < progress.end);
    *returned_bytes = progress.returned_bytes;
    return true;
}

bool store_compact(Store *store, Task *task, uint64_t *returned_bytes, GError **error)
{
    g_autoptr(Marker) marker = marker_begin(store, task, error);
    return marker && database_check_structure(store_database(store), true, error) &&
           holes_punch(marker, returned_bytes, error);
}

/* Collecting */

typedef struct {
    const char *step;
    bool moves; /* it also takes frames that are only partly dead */
    size_t batch_frames;
} Pass;

/* The first pass takes hardly any room, and makes some for the second. */
static const Pass PASSES[] = {
    {"Removing dead frames", false, 256},
    {"Repacking frames", true, 32},
};

static bool fail_hidden(GError **error, const char *what)
{
    return fail(error, TINE_ERROR_DAMAGED,
                "%s is damaged, and hides which pages are in use; run 'tine fsck', and remove what "
                "it names",
                what);
}

static bool pins_mark(Marker *marker, bool quiet, GError **error)
{
    return marker_mark_pinned(marker, quiet, error) &&
           (!marker_is_incomplete(marker) || fail_hidden(error, "a tree"));
}

static bool pass_wants(const Marker *marker, const Pass *pass, const StoredFrame *stored)
{
    size_t live_count = 0;
    for (size_t slot = 0; slot < stored->frame.count; slot++)
        live_count += marker_is_marked(marker, stored->number, slot);
    return live_count < stored->frame.count && (pass->moves || live_count == 0);
}

/* Looks at the frames after `*number`, and advances it. */
static bool batch_condemn(Marker *marker, const Pass *pass, uint64_t *number, GArray *batch,
                          GError **error)
{
    g_autoptr(Transaction) transaction =
        transaction_begin_read(store_database(marker_store(marker)), error);
    if (!transaction)
        return false;
    for (size_t i = 0; i < FRAMES_PER_READ && batch->len < pass->batch_frames; i++) {
        StoredFrame stored;
        int status = frame_table_next(transaction, *number, &stored);
        if (status != MDB_SUCCESS && status != MDB_NOTFOUND)
            return transaction_check(transaction, status, error);
        if (status == MDB_NOTFOUND || stored.number > marker_last_frame(marker)) {
            *number = marker_last_frame(marker);
            break;
        }
        *number = stored.number;
        if (pass_wants(marker, pass, &stored) &&
            use_tracker_condemn(store_use_tracker(marker_store(marker)), *number))
            g_array_append_val(batch, *number);
    }
    return true;
}

static bool batch_collect(Marker *marker, const Pass *pass, uint64_t *number, Collected *collected,
                          GError **error)
{
    g_autoptr(GArray) batch = g_array_new(false, false, sizeof(uint64_t));

    bool done = batch_condemn(marker, pass, number, batch, error) &&
                pins_mark(marker, true, error) && frames_sweep(marker, batch, collected, error);

    use_tracker_clear_condemned(store_use_tracker(marker_store(marker)));
    return done;
}

/* On a full disk the space that is free in the file may be in pieces too small for a frame.
 * Compaction hands those pieces to the file system, where they add up, so a batch that found no
 * room gets a second try. */
static bool batch_collect_or_compact(Marker *marker, const Pass *pass, uint64_t *number,
                                     Collected *collected, GError **error)
{
    uint64_t start = *number;
    g_autoptr(GError) cause = NULL;
    if (batch_collect(marker, pass, number, collected, &cause))
        return true;
    if (cause->code != TINE_ERROR_EXHAUSTED) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    *number = start;
    return holes_punch(marker, &(uint64_t){0}, error) &&
           batch_collect(marker, pass, number, collected, error);
}

bool space_collect(Marker *marker, Collected *collected, GError **error)
{
    *collected = (Collected){0};
    if (!database_check_structure(store_database(marker_store(marker)), true, error))
        return false;
    g_auto(GStrv) damaged = records_list_damaged(marker_store(marker), error);
    if (!damaged)
        return false;
    if (*damaged)
        return fail_hidden(error, "a record");
    if (!pins_mark(marker, false, error))
        return false;

    for (const Pass *pass = PASSES; pass < PASSES + G_N_ELEMENTS(PASSES); pass++)
        for (uint64_t number = 0; number < marker_last_frame(marker);)
            if (!marker_advance(marker, pass->step, number, marker_last_frame(marker), error) ||
                !batch_collect_or_compact(marker, pass, &number, collected, error))
                return false;
    return frames_repair_suspects(marker_store(marker), error) &&
           space_prune_index(marker, NULL, error) &&
           (database_refill_reserve(store_database(marker_store(marker))) ||
            holes_punch(marker, &(uint64_t){0}, error));
}
