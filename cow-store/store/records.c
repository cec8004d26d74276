/* All tables share one LMDB table. A key there is the table's name, a zero byte and the record's
 * key; a value is a checksum of both key and value, and then the value. */
#include "cow-store/store/records.h"

#include <string.h>

#include "cow-store/store/store-private.h"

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

GPtrArray *records_list(Store *store, const char *table, GError **error)
{
    g_autoptr(Transaction) transaction = transaction_begin_read(store->database, error);
    if (!transaction)
        return NULL;
    g_autoptr(GPtrArray) records = g_ptr_array_new_with_free_func(record_free);
    size_t prefix_bytes = strlen(table) + 1;
    MDB_val key = {prefix_bytes, (char *)table}, value;
    int status = transaction_get(transaction, TABLE_RECORDS, &key, &value, MDB_SET_RANGE);
    while (status == MDB_SUCCESS && key.mv_size >= prefix_bytes &&
           memcmp(key.mv_data, table, prefix_bytes) == 0) {
        Record *record = g_new(Record, 1);
        record->key = g_strndup((char *)key.mv_data + prefix_bytes, key.mv_size - prefix_bytes);
        record->value = value_verify(&key, &value);
        g_ptr_array_add(records, record);
        status = transaction_get(transaction, TABLE_RECORDS, &key, &value, MDB_NEXT);
    }
    if (status != MDB_NOTFOUND && !transaction_check(transaction, status, error))
        return NULL;
    return g_steal_pointer(&records);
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

bool records_commit(Store *store, const RecordBatch *batch, Ingest *ingest, GError **error)
{
    if (ingest && !ingest_wait(ingest, error))
        return false;
    g_autoptr(Transaction) transaction = transaction_begin_write(store->database, error);
    if (!transaction)
        return false;
    for (size_t i = 0; batch && i < batch->changes->len; i++)
        if (!change_apply(&g_array_index(batch->changes, Change, i), transaction, error))
            return false;
    return ingest ? ingest_commit(ingest, transaction, error)
                  : transaction_commit(transaction, error);
}
