/* The catalog mirrors one table of the store in memory. Writers take turns under `write_lock`, and
 * take `lock` only to swap in what is already durable, so a reader never waits for the disk. */
#include "snapshot/catalog.h"

#include "cow-store/base/scope.h"
#include "snapshot/catalog-private.h"
#include "snapshot/name.h"

void catalog_remember(Catalog *catalog, Entry *entry)
{
    entry_pin(entry, catalog->store);
    g_hash_table_replace(catalog->entries, entry->id, (void *)entry_ref(entry));
}

Catalog *catalog_open(Store *store, GError **error)
{
    g_autoptr(GPtrArray) records = records_list(store, CATALOG_TABLE, error);
    if (!records)
        return NULL;

    g_autoptr(Catalog) catalog = g_new(Catalog, 1);
    *catalog = (Catalog){
        .store = store,
        .write_lock = PTHREAD_MUTEX_INITIALIZER,
        .heirs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .entries =
            g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)entry_unref),
        .damaged = g_ptr_array_new_with_free_func(g_free),
        .claims = g_ptr_array_new(),
        .revocations = revocations_new(),
    };
    for (size_t i = 0; i < records->len; i++) {
        const Record *record = records->pdata[i];
        GBytes *value = record->value;
        g_autoptr(Entry) entry =
            value ? entry_parse(g_bytes_get_data(value, NULL), g_bytes_get_size(value), NULL)
                  : NULL;
        if (entry)
            catalog_remember(catalog, entry);
        else if (value)
            g_ptr_array_add(catalog->damaged, g_strconcat(CATALOG_TABLE "/", record->key, NULL));
    }
    return catalog_check_records(catalog, &(size_t){0}, error) ? g_steal_pointer(&catalog) : NULL;
}

void catalog_free(Catalog *catalog)
{
    g_hash_table_unref(catalog->heirs);
    g_hash_table_unref(catalog->entries);
    g_ptr_array_unref(catalog->damaged);
    g_ptr_array_unref(catalog->claims);
    revocations_free(catalog->revocations);
    g_free(catalog);
}

/* Looking up */

bool entry_has_name(Entry *entry, const char *text)
{
    return g_str_equal(entry->name, text);
}

static bool has_id_prefix(Entry *entry, const char *text)
{
    return strlen(text) >= MIN_ID_PREFIX_LENGTH && g_str_has_prefix(entry->id, text);
}

GPtrArray *catalog_select(Catalog *catalog, Kind kinds, EntryTest test, const char *text)
{
    GPtrArray *selected = entry_array_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, catalog->entries);
    for (void *entry; g_hash_table_iter_next(&iterator, NULL, &entry);)
        if ((entry_kind(entry) & kinds) && (!test || test(entry, text)))
            g_ptr_array_add(selected, (void *)entry_ref(entry));
    return selected;
}

Entry *catalog_get(Catalog *catalog, const char *id)
{
    LOCK_SCOPE(&catalog->lock);
    Entry *entry = g_hash_table_lookup(catalog->entries, id);
    return entry ? entry_ref(entry) : NULL;
}

Record__Policy *catalog_current_policy(Catalog *catalog, const Record__Entry *snapshot)
{
    if (entry_kind(snapshot) != KIND_SNAPSHOT || !snapshot->snapshot->policy)
        return NULL;
    LOCK_SCOPE(&catalog->lock);
    return revocations_apply(catalog->revocations, snapshot)
               ?: g_memdup2(snapshot->snapshot->policy, sizeof(Record__Policy));
}

static bool fail_not_found(Catalog *catalog, const char *text, Kind kinds, GError **error)
{
    g_autofree char *quoted = name_quote(text);
    g_autoptr(GPtrArray) others = catalog_select(catalog, KIND_ANY, entry_has_name, text);
    if (others->len > 0)
        return fail(error, TINE_ERROR_NOT_FOUND,
                    "there is no %s named %s, only the %s of that name", kind_describe(kinds),
                    quoted, kind_describe(entry_kind(others->pdata[0])));
    if (catalog->damaged->len > 0)
        return fail(error, TINE_ERROR_NOT_FOUND,
                    "there is no %s named %s, unless its record is damaged; see 'tine fsck'",
                    kind_describe(kinds), quoted);
    const char *listed = kinds == KIND_RECORDING ? " recordings" : " snapshots";
    return fail(error, TINE_ERROR_NOT_FOUND, "there is no %s named %s; see 'tine ls%s'",
                kind_describe(kinds), quoted, kinds & KIND_VM ? "" : listed);
}

Entry *catalog_resolve(Catalog *catalog, const char *reference, Kind kinds, GError **error)
{
    const char *text = reference ? reference : "";
    Kind wanted = reference_take_kind(&text) & kinds;
    if (!wanted || !*text) {
        fail(error, TINE_ERROR_INVALID, "the request must name one %s", kind_describe(kinds));
        return NULL;
    }

    LOCK_SCOPE(&catalog->lock);
    /* A whole id comes first, so that no name can stand in for it. */
    Entry *exact = g_hash_table_lookup(catalog->entries, text);
    if (exact && (entry_kind(exact) & wanted))
        return entry_ref(exact);

    g_autoptr(GPtrArray) named = catalog_select(catalog, wanted, entry_has_name, text);
    g_autoptr(GPtrArray) matches = named->len > 0
                                       ? g_ptr_array_ref(named)
                                       : catalog_select(catalog, wanted, has_id_prefix, text);
    if (matches->len == 1)
        return entry_ref(matches->pdata[0]);

    if (matches->len == 0)
        fail_not_found(catalog, text, wanted, error);
    else if (named->len > 0)
        fail(error, TINE_ERROR_INVALID,
             "'%s' is the name of more than one %s; put vm/, snapshot/, image/ or recording/ "
             "before it",
             text, kind_describe(wanted));
    else
        fail(error, TINE_ERROR_INVALID, "%u ids begin with '%s'; give more of the id", matches->len,
             text);
    return NULL;
}

static int compare_age(const void *first, const void *second)
{
    Entry *a = *(Entry *const *)first, *b = *(Entry *const *)second;
    if (a->created_unix_us != b->created_unix_us)
        return a->created_unix_us < b->created_unix_us ? -1 : 1;
    return strcmp(a->id, b->id);
}

GPtrArray *catalog_list(Catalog *catalog, Kind kinds)
{
    LOCK_SCOPE(&catalog->lock);
    GPtrArray *entries = catalog_select(catalog, kinds, NULL, NULL);
    g_ptr_array_sort(entries, compare_age);
    return entries;
}
