/* Ids are random, so in one large B-tree each new entry would dirty a leaf of its own, and a commit
 * would write 4 KiB for every page that it adds. So the index has levels, each 16 times the size of
 * the one before. New entries go to the first, which is small enough to rewrite. A level that is
 * over its capacity passes the excess on, choosing neighbours in the order of ids, which fall on
 * few leaves of the next level. It takes them from where it stopped the last time, and so sweeps
 * round and round. A commit thus does a little merging at each level, and none does much.
 *
 * An entry holds only the first 8 bytes of an id. That is a hint: the frame has the whole id. */
#include "cow-store/store/index.h"

#include <string.h>

enum {
    FIRST_LEVEL_ENTRIES = 8192,
    LEVEL_GROWTH_BITS = 4,
    NEAR_SLOTS = 8,
};

G_STATIC_ASSERT(sizeof(IndexEntry) == INDEX_ENTRY_BYTES);
G_STATIC_ASSERT(FRAME_MAX_OBJECTS == 1 << INDEX_SLOT_BITS);

static uint64_t prefix_of(const PageId *id)
{
    uint64_t prefix;
    memcpy(&prefix, id->bytes, sizeof prefix);
    return prefix;
}

static int entry_compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(IndexEntry));
}

IndexEntry index_entry_for(const PageId *id, uint64_t frame_number, size_t slot)
{
    return (IndexEntry){prefix_of(id), frame_number << INDEX_SLOT_BITS | slot};
}

int index_move(Transaction *transaction, uint8_t level, IndexEntry *entry, MDB_cursor_op operation)
{
    MDB_val key = {sizeof level, &level}, value = {sizeof *entry, entry};
    int status = transaction_get(transaction, TABLE_INDEX, &key, &value, operation);
    if (status != MDB_SUCCESS)
        return status;
    if (value.mv_size != sizeof *entry)
        return MDB_CORRUPTED;
    memmove(entry, value.mv_data, sizeof *entry);
    return MDB_SUCCESS;
}

int index_seek(Transaction *transaction, IndexEntry entry)
{
    int status = MDB_NOTFOUND;
    for (int level = INDEX_LEVEL_COUNT - 1; level >= 0 && status == MDB_NOTFOUND; level--) {
        IndexEntry found = entry;
        status = index_move(transaction, level, &found, MDB_GET_BOTH_RANGE);
        if (status == MDB_SUCCESS && entry_compare(&found, &entry) != 0)
            status = MDB_NOTFOUND;
    }
    return status;
}

/* MDB_NOTFOUND unless `entry` leads to `id`. */
static int entry_follow(Transaction *transaction, const IndexEntry *entry, const PageId *id,
                        Location *location)
{
    StoredFrame stored;
    size_t slot = entry->place % FRAME_MAX_OBJECTS;
    int status = frame_table_get(transaction, entry->place >> INDEX_SLOT_BITS, &stored);
    if (status != MDB_SUCCESS)
        return status;
    if (slot >= stored.frame.count || !page_id_equal(&stored.frame.ids[slot], id))
        return MDB_NOTFOUND;
    *location = (Location){stored.number, slot, stored.frame};
    return MDB_SUCCESS;
}

static int level_find(Transaction *transaction, uint8_t level, const PageId *id,
                      uint64_t except_frame, Location *location)
{
    IndexEntry entry = {.prefix = prefix_of(id)};
    int status = index_move(transaction, level, &entry, MDB_GET_BOTH_RANGE);
    while (status == MDB_SUCCESS && entry.prefix == prefix_of(id)) {
        if (entry.place >> INDEX_SLOT_BITS != except_frame &&
            (status = entry_follow(transaction, &entry, id, location)) != MDB_NOTFOUND)
            return status;
        status = index_move(transaction, level, &entry, MDB_NEXT_DUP);
    }
    return status ?: MDB_NOTFOUND;
}

bool index_find_elsewhere(Transaction *transaction, const PageId *id, uint64_t frame_number,
                          Location *location, GError **error)
{
    *location = (Location){0};
    int status = MDB_NOTFOUND;
    /* Most entries are in the last level that has any. */
    for (int level = INDEX_LEVEL_COUNT - 1; level >= 0 && status == MDB_NOTFOUND; level--)
        status = level_find(transaction, level, id, frame_number, location);
    return status == MDB_NOTFOUND || transaction_check(transaction, status, error);
}

bool index_find(Transaction *transaction, const PageId *id, Location *location, GError **error)
{
    return index_find_elsewhere(transaction, id, 0, location, error);
}

bool index_find_near(Transaction *transaction, const PageId *id, Location *location, GError **error)
{
    size_t end = MIN(location->slot + NEAR_SLOTS, location->frame.count);
    for (; location->slot < end; location->slot++)
        if (page_id_equal(&location->frame.ids[location->slot], id))
            return true;
    return index_find(transaction, id, location, error);
}

static size_t level_capacity(uint8_t level)
{
    if (level == INDEX_LEVEL_COUNT - 1)
        return SIZE_MAX;
    return (size_t)FIRST_LEVEL_ENTRIES << (LEVEL_GROWTH_BITS * level);
}

static int level_insert(Transaction *transaction, uint8_t level, GArray *entries)
{
    int status = MDB_SUCCESS;
    for (size_t i = 0; i < entries->len && status == MDB_SUCCESS; i++) {
        MDB_val key = {sizeof level, &level};
        MDB_val value = {sizeof(IndexEntry), &g_array_index(entries, IndexEntry, i)};
        status = transaction_put(transaction, TABLE_INDEX, &key, &value, 0);
    }
    return status;
}

/* Removes the first entry from `*entry` on, going round at the end, and gives it. */
static int level_take_next(Transaction *transaction, uint8_t level, IndexEntry *entry)
{
    int status = index_move(transaction, level, entry, MDB_GET_BOTH_RANGE);
    if (status == MDB_NOTFOUND)
        status = index_move(transaction, level, entry, MDB_SET_KEY);
    return status ?: transaction_delete_current(transaction, TABLE_INDEX);
}

/* Moves what a level holds beyond its capacity to `excess`. */
static int level_take_excess(Transaction *transaction, uint8_t level, GArray *excess)
{
    IndexEntry entry = {0};
    size_t count = 0;
    int status = index_move(transaction, level, &entry, MDB_SET_KEY);
    status = status ?: transaction_count_current(transaction, TABLE_INDEX, &count);
    if (status != MDB_SUCCESS || count <= level_capacity(level))
        return status;

    g_autofree char *sweep = g_strdup_printf("sweep-%u", level);
    status = transaction_get_counter(transaction, sweep, &entry.prefix);
    for (; status == MDB_SUCCESS && count > level_capacity(level); count--) {
        status = level_take_next(transaction, level, &entry);
        g_array_append_val(excess, entry);
    }
    return status ?: transaction_set_counter(transaction, sweep, entry.prefix);
}

int index_insert(Transaction *transaction, GArray *entries)
{
    g_array_sort(entries, entry_compare);
    uint8_t level = 0;
    while (entries->len > level_capacity(level) / 2) /* they would only pass through */
        level++;

    int status = MDB_SUCCESS;
    for (; entries->len > 0 && status == MDB_SUCCESS; level++) {
        status = level_insert(transaction, level, entries);
        g_array_set_size(entries, 0);
        status = status ?: level_take_excess(transaction, level, entries);
    }
    return status;
}

static void entries_list(uint64_t number, GBytes *encoded, GArray *entries)
{
    Frame frame;
    if (!frame_parse(&frame, g_bytes_get_data(encoded, NULL), g_bytes_get_size(encoded)))
        g_assert_not_reached();
    for (size_t slot = 0; slot < frame.count; slot++) {
        IndexEntry entry = index_entry_for(&frame.ids[slot], number, slot);
        g_array_append_val(entries, entry);
    }
}

bool index_add_frames(Transaction *transaction, const GPtrArray *frames, uint64_t *first,
                      GError **error)
{
    g_autoptr(GArray) entries = g_array_new(false, false, sizeof(IndexEntry));
    int status = frame_table_append(transaction, frames, first);
    for (size_t i = 0; i < frames->len; i++)
        entries_list(*first + i, frames->pdata[i], entries);
    return transaction_check(transaction, status ?: index_insert(transaction, entries), error);
}
