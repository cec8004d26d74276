#include "cow-store/store/frame-table.h"

#include <inttypes.h>
#include <string.h>

#include "cow-store/store/signal-guard.h"

#define LAST_FRAME "last-frame"
#define RETIRED_FORMAT "retired-%" PRIu64

enum {
    HEADER_BYTES = 8
};

static void stored_parse(StoredFrame *stored)
{
    const MDB_val *value = &stored->value;
    Frame *frame = &stored->frame;
    if (!mapping_is_readable(value->mv_data, MIN(value->mv_size, HEADER_BYTES)) ||
        !frame_parse(frame, value->mv_data, value->mv_size) ||
        !mapping_is_readable(frame->ids, frame->count * sizeof(PageId)))
        *frame = (Frame){0};
}

static int cursor_seek(Transaction *transaction, uint64_t number, MDB_cursor_op operation,
                       StoredFrame *stored)
{
    uint64_t wanted = GUINT64_TO_BE(number), found;
    MDB_val key = {sizeof wanted, &wanted};
    int status = transaction_get(transaction, TABLE_FRAMES, &key, &stored->value, operation);
    if (status != MDB_SUCCESS)
        return status;
    if (key.mv_size != sizeof found)
        return MDB_CORRUPTED;
    memcpy(&found, key.mv_data, sizeof found);
    stored->number = GUINT64_FROM_BE(found);
    return stored->number < number ? MDB_CORRUPTED : MDB_SUCCESS;
}

int frame_table_get(Transaction *transaction, uint64_t number, StoredFrame *stored)
{
    int status = cursor_seek(transaction, number, MDB_SET_KEY, stored);
    if (status == MDB_SUCCESS)
        stored_parse(stored);
    return status;
}

int frame_table_find(Transaction *transaction, uint64_t number)
{
    return cursor_seek(transaction, number, MDB_SET_KEY, &(StoredFrame){0});
}

int frame_table_next(Transaction *transaction, uint64_t number, StoredFrame *stored)
{
    for (uint64_t retired = true; retired; number = stored->number) {
        int status = cursor_seek(transaction, number + 1, MDB_SET_RANGE, stored);
        if (status != MDB_SUCCESS)
            return status;
        g_autofree char *name = g_strdup_printf(RETIRED_FORMAT, stored->number);
        status = transaction_get_counter(transaction, name, &retired);
        if (status != MDB_SUCCESS)
            return status;
    }
    stored_parse(stored);
    return MDB_SUCCESS;
}

int frame_table_last(Transaction *transaction, uint64_t *number)
{
    return transaction_get_counter(transaction, LAST_FRAME, number);
}

static int frame_put(Transaction *transaction, uint64_t number, GBytes *encoded, unsigned flags)
{
    uint64_t key = GUINT64_TO_BE(number);
    MDB_val value;
    value.mv_data = (void *)g_bytes_get_data(encoded, &value.mv_size);
    return transaction_put(transaction, TABLE_FRAMES, &(MDB_val){sizeof key, &key}, &value, flags);
}

int frame_table_append(Transaction *transaction, const GPtrArray *frames, uint64_t *first)
{
    uint64_t number;
    int status = frame_table_last(transaction, &number);
    *first = number + 1;
    for (size_t i = 0; i < frames->len && status == MDB_SUCCESS; i++)
        status = frame_put(transaction, ++number, frames->pdata[i], MDB_APPEND);
    return status ?: transaction_set_counter(transaction, LAST_FRAME, number);
}

int frame_table_replace(Transaction *transaction, uint64_t number, GBytes *encoded)
{
    return frame_put(transaction, number, encoded, 0);
}

int frame_table_delete(Transaction *transaction, uint64_t number)
{
    int status = frame_table_find(transaction, number);
    return status ?: transaction_delete_current(transaction, TABLE_FRAMES);
}

int frame_table_retire(Transaction *transaction, uint64_t number)
{
    g_autofree char *name = g_strdup_printf(RETIRED_FORMAT, number);
    return transaction_set_counter(transaction, name, true);
}

bool frame_is_readable(const Frame *frame)
{
    return frame->count > 0 && mapping_is_readable(frame->compressed, frame->compressed_bytes);
}

bool frame_verify(const Frame *frame, void *content)
{
    if (!frame_is_readable(frame) || !frame_decompress(frame, content))
        return false;
    for (size_t slot = 0; slot < frame->count; slot++)
        if (!page_id_matches(&frame->ids[slot], (uint8_t *)content + slot * frame->object_bytes,
                             frame->object_bytes))
            return false;
    return true;
}
