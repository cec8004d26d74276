#include "cow-store/space/sweep.h"

#include <string.h>

#include "cow-store/base/fault.h"
#include "cow-store/store/mend.h"

/* The frame that survivors of one size are filling. */
typedef struct {
    size_t object_bytes;
    size_t count;
    PageId ids[FRAME_MAX_OBJECTS];
    uint8_t content[FRAME_CONTENT_BYTES];
} Refuge;

typedef struct {
    Survey *survey;
    GArray *doomed;    /* frame numbers */
    GPtrArray *frames; /* GBytes: the new ones */
    uint64_t dead_count, old_bytes, new_bytes;
    uint64_t sound_frame; /* the last that was verified for holding a copy */
    Refuge pages, nodes;
    uint8_t content[FRAME_CONTENT_BYTES];
} Sweep;

static void refuge_close(Sweep *sweep, Refuge *refuge)
{
    if (refuge->count == 0)
        return;
    FrameObject objects[FRAME_MAX_OBJECTS];
    for (size_t i = 0; i < refuge->count; i++)
        objects[i] = (FrameObject){&refuge->ids[i], refuge->content + i * refuge->object_bytes};
    GBytes *encoded = frame_compress(objects, refuge->count, refuge->object_bytes);
    g_ptr_array_add(sweep->frames, encoded);
    sweep->new_bytes += g_bytes_get_size(encoded) + refuge->count * INDEX_ENTRY_BYTES;
    refuge->count = 0;
}

/* Only pages and nodes are ever marked. */
static void object_rescue(Sweep *sweep, const Frame *frame, size_t slot)
{
    size_t size = frame->object_bytes;
    Refuge *refuge = size == PAGE_BYTES ? &sweep->pages : &sweep->nodes;
    refuge->object_bytes = size;
    refuge->ids[refuge->count] = frame->ids[slot];
    memcpy(refuge->content + refuge->count * size, sweep->content + slot * size, size);
    if (++refuge->count == frame_capacity(size))
        refuge_close(sweep, refuge);
}

/* Leaves the frame's objects in `sweep->content`. */
static bool frame_is_sound(Sweep *sweep, uint64_t number, const Frame *frame)
{
    if (frame_verify(frame, sweep->content))
        return true;
    ledger_suspect(sweep->survey->store->ledger, number);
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
        return g_hash_table_contains(sweep->survey->harmed, id);
    if (copy.frame_number == sweep->sound_frame ||
        !survey_is_marked(sweep->survey, copy.frame_number, copy.slot))
        return false;
    if (!frame_is_sound(sweep, copy.frame_number, &copy.frame))
        return true;
    sweep->sound_frame = copy.frame_number;
    return false;
}

static void frame_judge(Sweep *sweep, Transaction *transaction, const StoredFrame *stored)
{
    const Survey *survey = sweep->survey;
    const Frame *frame = &stored->frame;
    size_t live_count = 0;
    for (size_t slot = 0; slot < frame->count; slot++) {
        if (survey_is_marked(survey, stored->number, slot))
            live_count++;
        else if (object_may_be_needed(sweep, transaction, stored->number, &frame->ids[slot]))
            return;
    }
    /* A page that is missing may be one whose id is damaged, in any frame. */
    bool must_read = live_count > 0 || g_hash_table_size(survey->harmed) > 0;
    if (live_count == frame->count || (must_read && !frame_is_sound(sweep, stored->number, frame)))
        return;

    for (size_t slot = 0; slot < frame->count; slot++)
        if (survey_is_marked(survey, stored->number, slot))
            object_rescue(sweep, frame, slot);
    g_array_append_val(sweep->doomed, stored->number);
    sweep->dead_count += frame->count - live_count;
    sweep->old_bytes += stored->value.mv_size + frame->count * INDEX_ENTRY_BYTES;
}

static bool sweep_prepare(Sweep *sweep, const GArray *numbers, GError **error)
{
    for (size_t i = 0; i < numbers->len; i++) {
        g_autoptr(Transaction) transaction =
            transaction_begin_read(sweep->survey->store->database, error);
        if (!transaction)
            return false;
        StoredFrame stored;
        int status = frame_table_get(transaction, g_array_index(numbers, uint64_t, i), &stored);
        if (status == MDB_SUCCESS)
            frame_judge(sweep, transaction, &stored);
        else if (status != MDB_NOTFOUND)
            return transaction_check(transaction, status, error);
    }
    refuge_close(sweep, &sweep->pages);
    refuge_close(sweep, &sweep->nodes);
    return true;
}

static bool sweep_write(Transaction *transaction, void *data, GError **error)
{
    const Sweep *sweep = data;
    for (size_t i = 0; i < sweep->doomed->len; i++)
        if (!frame_remove(transaction, g_array_index(sweep->doomed, uint64_t, i), error))
            return false;
    return index_add_frames(transaction, sweep->frames, &(uint64_t){0}, error);
}

bool survey_sweep(Survey *survey, const GArray *numbers, Collected *collected, GError **error)
{
    g_autoptr(GArray) doomed = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GPtrArray) frames = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_autofree Sweep *sweep = g_new0(Sweep, 1);
    sweep->survey = survey;
    sweep->doomed = doomed;
    sweep->frames = frames;
    if (!sweep_prepare(sweep, numbers, error))
        return false;
    if (doomed->len == 0)
        return true;
    if (!fault_check("gc.sweep", error) ||
        !database_write(survey->store->database, SPEND_RESERVE, sweep_write, sweep, error))
        return false;
    fault_point("gc.swept");
    collected->freed_objects += sweep->dead_count;
    collected->freed_bytes += sweep->old_bytes - MIN(sweep->old_bytes, sweep->new_bytes);
    return true;
}
