/* All tables share one LMDB table. A key there is the table's name, a zero byte and the record's
 * key; a value is a checksum of both key and value, and then the value. */
#include "cow-store/store/records.h"

#include <string.h>

#include "cow-store/store/objects.h"

enum {
    MAX_NAME_BYTES = 500
};

typedef struct {
    GString *key;
    GByteArray *value; /* NULL to delete */
} Change;

struct RecordBatch {
    GArray *changes;
};

static GString *key_new(const char *table, const char *key)
{
    return g_string_append(g_string_append_c(g_string_new(table), '\0'), key);
}

static PageId checksum_of(const void *key, size_t key_bytes, const void *value, size_t value_bytes)
{
    PageId parts[] = {page_id_of(key, key_bytes), page_id_of(value, value_bytes)};
    /* Values of zeros have the same id at any length. */
    uint8_t summary[sizeof parts + sizeof(uint64_t)];
    memcpy(mempcpy(summary, parts, sizeof parts), &(uint64_t){value_bytes}, sizeof(uint64_t));
    return page_id_of(summary, sizeof summary);
}

static GBytes *value_verify(const MDB_val *key, const MDB_val *stored)
{
    if (stored->mv_size < sizeof(PageId))
        return NULL;
    const uint8_t *value = (const uint8_t *)stored->mv_data + sizeof(PageId);
    size_t size = stored->mv_size - sizeof(PageId);
    PageId checksum = checksum_of(key->mv_data, key->mv_size, value, size);
    return page_id_equal(&checksum, stored->mv_data) ? g_bytes_new(value, size) : NULL;
}

static void record_free(void *data)
{
    Record *record = data;
    g_free(record->key);
    g_bytes_unref(record->value);
    g_free(record);
}

typedef void (*RecordVisitor)(const MDB_val *key, const MDB_val *stored, void *data);

/* It goes through all tables, and never searches: a damaged key is out of order, and would hide the
 * records after it. */
static bool records_visit(Store *store, RecordVisitor visit, void *data, GError **error)
{
    g_autoptr(Transaction) transaction = transaction_begin_read(store_database(store), error);
    if (!transaction)
        return false;
    size_t count;
    int status = transaction_count_table(transaction, TABLE_RECORDS, &count);
    for (size_t i = 0; i <= count && status == MDB_SUCCESS; i++) {
        MDB_val key, stored;
        status = transaction_get(transaction, TABLE_RECORDS, &key, &stored, MDB_NEXT);
        if (i == count && status == MDB_NOTFOUND)
            return true;
        if (status == MDB_SUCCESS)
            visit(&key, &stored, data);
    }
    return transaction_check(transaction, status ?: MDB_CORRUPTED, error);
}

typedef struct {
    const char *table;
    GPtrArray *records;
} Listing;

static void listing_add(const MDB_val *key, const MDB_val *stored, void *data)
{
    const Listing *listing = data;
    size_t prefix_bytes = strlen(listing->table) + 1;
    if (key->mv_size < prefix_bytes || memcmp(key->mv_data, listing->table, prefix_bytes) != 0)
        return;
    Record *record = g_new(Record, 1);
    record->key = g_strndup((char *)key->mv_data + prefix_bytes, key->mv_size - prefix_bytes);
    record->value = value_verify(key, stored);
    g_ptr_array_add(listing->records, record);
}

GPtrArray *records_list(Store *store, const char *table, GError **error)
{
    g_autoptr(GPtrArray) records = g_ptr_array_new_with_free_func(record_free);
    return records_visit(store, listing_add, &(Listing){table, records}, error)
               ? g_steal_pointer(&records)
               : NULL;
}

static void change_clear(void *data)
{
    Change *change = data;
    g_string_free(change->key, true);
    g_clear_pointer(&change->value, g_byte_array_unref);
}

RecordBatch *record_batch_new(void)
{
    RecordBatch *batch = g_new(RecordBatch, 1);
    batch->changes = g_array_new(false, false, sizeof(Change));
    g_array_set_clear_func(batch->changes, change_clear);
    return batch;
}

void record_batch_free(RecordBatch *batch)
{
    g_array_unref(batch->changes);
    g_free(batch);
}

void record_batch_put(RecordBatch *batch, const char *table, const char *key, const void *value,
                      size_t size)
{
    Change change = {key_new(table, key), g_byte_array_new()};
    PageId checksum = checksum_of(change.key->str, change.key->len, value, size);
    g_byte_array_append(change.value, checksum.bytes, sizeof checksum);
    g_byte_array_append(change.value, value, size);
    g_array_append_val(batch->changes, change);
}

void record_batch_delete(RecordBatch *batch, const char *table, const char *key)
{
    Change change = {key_new(table, key), NULL};
    g_array_append_val(batch->changes, change);
}

static bool change_apply(const Change *change, Transaction *transaction, GError **error)
{
    if (change->key->len - 1 > MAX_NAME_BYTES)
        return fail(error, TINE_ERROR_INVALID, "the name of a record in '%s' is over %d bytes long",
                    change->key->str, MAX_NAME_BYTES);
    MDB_val key = {change->key->len, change->key->str}, value;
    int status;
    if (change->value) {
        value = (MDB_val){change->value->len, change->value->data};
        status = transaction_put(transaction, TABLE_RECORDS, &key, &value, 0);
    } else {
        status = transaction_get(transaction, TABLE_RECORDS, &key, &value, MDB_SET_KEY);
        if (status == MDB_NOTFOUND)
            return true;
        status = status ?: transaction_delete_current(transaction, TABLE_RECORDS);
    }
    return transaction_check(transaction, status, error);
}

static bool batch_write(Transaction *transaction, void *data, GError **error)
{
    const RecordBatch *batch = data;
    for (size_t i = 0; batch && i < batch->changes->len; i++)
        if (!change_apply(&g_array_index(batch->changes, Change, i), transaction, error))
            return false;
    return true;
}

bool records_commit(Store *store, const RecordBatch *batch, Ingest *ingest, GError **error)
{
    if (ingest)
        return ingest_commit(ingest, batch_write, (void *)batch, error);
    return database_write(store_database(store), SPEND_RESERVE, batch_write, (void *)batch, error);
}

/* Damaged records */

static char *key_describe(const MDB_val *key)
{
    char *name = g_malloc0(key->mv_size + 1);
    for (size_t i = 0; i < key->mv_size; i++) {
        char byte = ((const char *)key->mv_data)[i];
        name[i] = (char)(g_ascii_isgraph(byte) ? byte : byte == '\0' ? '/' : '_');
    }
    return name;
}

static void name_if_damaged(const MDB_val *key, const MDB_val *stored, void *names)
{
    g_autoptr(GBytes) value = value_verify(key, stored);
    g_autofree char *name = value ? NULL : key_describe(key);
    if (name)
        g_strv_builder_add(names, name);
}

GStrv records_list_damaged(Store *store, GError **error)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    return records_visit(store, name_if_damaged, names, error) ? g_strv_builder_end(names) : NULL;
}

/* By going through them all, since a damaged key may be out of order. */
static bool named_delete(Transaction *transaction, void *wanted, GError **error)
{
    MDB_val key, value;
    int status;
    while (!(status = transaction_get(transaction, TABLE_RECORDS, &key, &value, MDB_NEXT))) {
        g_autofree char *name = key_describe(&key);
        if (!g_str_equal(name, wanted))
            continue;
        status = transaction_can_free(transaction, &value)
                     ? transaction_delete_current(transaction, TABLE_RECORDS)
                     : MDB_CORRUPTED;
        break;
    }
    return status == MDB_NOTFOUND || transaction_check(transaction, status, error);
}

bool records_remove_damaged(Store *store, const char *name, GError **error)
{
    return database_write(store_database(store), SPEND_RESERVE, named_delete, (void *)name, error);
}
