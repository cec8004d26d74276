/* A record that cannot be read stays in the store until a user gives it up. Until then nothing is
 * collected, since nobody knows what it kept. */
#include <string.h>

#include "cow-store/base/scope.h"
#include "snapshot/catalog-private.h"
#include "snapshot/name.h"

#define PREFIX CATALOG_TABLE "/"

static const char *id_in(const char *name)
{
    return g_str_has_prefix(name, PREFIX) ? name + strlen(PREFIX) : name;
}

size_t catalog_damaged_count(Catalog *catalog)
{
    LOCK_SCOPE(&catalog->lock);
    return catalog->damaged->len;
}

GStrv catalog_list_damaged(Catalog *catalog)
{
    g_autoptr(GStrvBuilder) ids = g_strv_builder_new();
    LOCK_SCOPE(&catalog->lock);
    for (size_t i = 0; i < catalog->damaged->len; i++)
        g_strv_builder_add(ids, id_in(catalog->damaged->pdata[i]));
    return g_strv_builder_end(ids);
}

bool catalog_remove_damaged(Catalog *catalog, const char *id, GError **error)
{
    LOCK_SCOPE(&catalog->write_lock);
    for (size_t i = 0; i < catalog->damaged->len; i++) {
        if (!g_str_equal(id_in(catalog->damaged->pdata[i]), id))
            continue;
        if (!records_remove_damaged(catalog->store, catalog->damaged->pdata[i], error))
            return false;
        LOCK_SCOPE(&catalog->lock);
        g_ptr_array_remove_index(catalog->damaged, i);
        return true;
    }
    g_autofree char *quoted = name_quote(id);
    return fail(error, TINE_ERROR_NOT_FOUND, "there is no damaged record %s", quoted);
}

/* The damaged one goes first, by the call that knows when that is safe. */
static bool record_restore(Catalog *catalog, const char *name, Entry *entry, GError **error)
{
    g_autoptr(GBytes) bytes = entry_serialize(entry);
    g_autoptr(RecordBatch) batch = record_batch_new();
    record_batch_put(batch, CATALOG_TABLE, entry->id, g_bytes_get_data(bytes, NULL),
                     g_bytes_get_size(bytes));
    return records_remove_damaged(catalog->store, name, error) &&
           records_commit(catalog->store, batch, NULL, error);
}

static void damaged_note(Catalog *catalog, const char *name)
{
    LOCK_SCOPE(&catalog->lock);
    if (!g_ptr_array_find_with_equal_func(catalog->damaged, name, g_str_equal, NULL))
        g_ptr_array_add(catalog->damaged, g_strdup(name));
}

bool catalog_check_records(Catalog *catalog, size_t *restored_count, GError **error)
{
    LOCK_SCOPE(&catalog->write_lock);
    g_auto(GStrv) names = records_list_damaged(catalog->store, error);
    if (!names)
        return false;
    *restored_count = 0;
    for (char **name = names; *name; name++) {
        Entry *entry = g_hash_table_lookup(catalog->entries, id_in(*name));
        if (!entry)
            damaged_note(catalog, *name);
        else if (record_restore(catalog, *name, entry, error))
            ++*restored_count;
        else
            return false;
    }
    return true;
}
