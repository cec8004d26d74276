/* Named tables of opaque values, for the layers above. A table exists while it has records. Calls
 * block; any thread may call. */
#pragma once

#include "cow-store/store/ingest.h"

typedef struct {
    char *key;
    GBytes *value; /* NULL if the record is damaged, so that it does not hide the others */
} Record;

/* The Records of `table` in the order of their keys. The array owns them. */
GPtrArray *records_list(Store *store, const char *table, GError **error);

/* Changes, in order, to be made together. One thread at a time may use a batch. */
typedef struct RecordBatch RecordBatch;

RecordBatch *record_batch_new(void);
void record_batch_free(RecordBatch *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RecordBatch, record_batch_free)

/* These copy their arguments. Table and key may have 500 bytes between them. Deleting a record that
 * does not exist is fine. */
void record_batch_put(RecordBatch *batch, const char *table, const char *key, const void *value,
                      size_t size);
void record_batch_delete(RecordBatch *batch, const char *table, const char *key);

/* Makes the changes of `batch` and the pages of `ingest` durable in one transaction: all of it, or
 * none. Either may be NULL. The ingest can be used further. */
bool records_commit(Store *store, const RecordBatch *batch, Ingest *ingest, GError **error);

/* The damaged records of all tables, each as TABLE/KEY in printable characters: the damage may be
 * in either. Free with g_strfreev(). */
GStrv records_list_damaged(Store *store, GError **error);
bool records_remove_damaged(Store *store, const char *name, GError **error);
