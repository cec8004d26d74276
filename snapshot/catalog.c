/* The catalog mirrors one table of the store in memory. Writers take turns under `write_lock`, and
 * take `lock` only to swap in what is already durable, so a reader never waits for the disk. */
#include "snapshot/catalog.h"

#include <inttypes.h>

#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/records.h"
#include "snapshot/name.h"

#define TABLE "entries"

enum {
    GENERATED_SUFFIX_LENGTH = 6,
    MAX_HEIRS = 4096,
};

struct Catalog {
    Store *store;
    size_t damaged_count;

    pthread_mutex_t write_lock;
    GHashTable *heirs; /* the id of a snapshot removed of late -> its parent's */

    pthread_mutex_t lock;
    GHashTable *entries; /* id -> Entry; changed under both locks, so either allows reading */
    GPtrArray *claims;
};

struct Claim {
    Catalog *catalog;
    Kind kind;
    GPtrArray *names;
};

static void remember(Catalog *catalog, Entry *entry)
{
    entry_pin(entry, catalog->store);
    g_hash_table_replace(catalog->entries, entry->id, (void *)entry_ref(entry));
}

Catalog *catalog_open(Store *store, GError **error)
{
    g_autoptr(GPtrArray) records = records_list(store, TABLE, error);
    if (!records)
        return NULL;

    Catalog *catalog = g_new(Catalog, 1);
    *catalog = (Catalog){
        .store = store,
        .write_lock = PTHREAD_MUTEX_INITIALIZER,
        .heirs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .entries =
            g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)entry_unref),
        .claims = g_ptr_array_new(),
    };
    for (size_t i = 0; i < records->len; i++) {
        GBytes *value = ((Record *)records->pdata[i])->value;
        g_autoptr(Entry) entry =
            value ? entry_parse(g_bytes_get_data(value, NULL), g_bytes_get_size(value), NULL)
                  : NULL;
        if (entry)
            remember(catalog, entry);
        else
            catalog->damaged_count++;
    }
    return catalog;
}

void catalog_free(Catalog *catalog)
{
    g_hash_table_unref(catalog->heirs);
    g_hash_table_unref(catalog->entries);
    g_ptr_array_unref(catalog->claims);
    g_free(catalog);
}

Store *catalog_store(const Catalog *catalog)
{
    return catalog->store;
}

size_t catalog_damaged_count(const Catalog *catalog)
{
    return catalog->damaged_count;
}

/* Looking up */

typedef bool (*EntryTest)(Entry *entry, const char *text);

static bool has_name(Entry *entry, const char *text)
{
    return g_str_equal(entry->name, text);
}

static bool has_id_prefix(Entry *entry, const char *text)
{
    return strlen(text) >= MIN_ID_PREFIX_LENGTH && g_str_has_prefix(entry->id, text);
}

static bool has_parent(Entry *entry, const char *text)
{
    return g_str_equal(entry->parent, text);
}

/* With a lock held. Without a test, every entry of `kinds`. */
static GPtrArray *select_entries(Catalog *catalog, Kind kinds, EntryTest test, const char *text)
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

static bool fail_not_found(Catalog *catalog, const char *text, Kind kinds, GError **error)
{
    g_autofree char *quoted = name_quote(text);
    g_autoptr(GPtrArray) others = select_entries(catalog, KIND_ANY, has_name, text);
    if (others->len > 0)
        return fail(error, TINE_ERROR_NOT_FOUND,
                    "there is no %s named %s, only the %s of that name", kind_describe(kinds),
                    quoted, kind_describe(entry_kind(others->pdata[0])));
    return fail(error, TINE_ERROR_NOT_FOUND, "there is no %s named %s; see 'tine ls%s'",
                kind_describe(kinds), quoted, kinds & KIND_VM ? "" : " snapshots");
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

    g_autoptr(GPtrArray) named = select_entries(catalog, wanted, has_name, text);
    g_autoptr(GPtrArray) matches = named->len > 0
                                       ? g_ptr_array_ref(named)
                                       : select_entries(catalog, wanted, has_id_prefix, text);
    if (matches->len == 1)
        return entry_ref(matches->pdata[0]);

    if (matches->len == 0)
        fail_not_found(catalog, text, wanted, error);
    else if (named->len > 0)
        fail(error, TINE_ERROR_INVALID,
             "'%s' is the name of more than one %s; put vm/, snapshot/ or image/ before it", text,
             kind_describe(wanted));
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
    GPtrArray *entries = select_entries(catalog, kinds, NULL, NULL);
    g_ptr_array_sort(entries, compare_age);
    return entries;
}

/* Names */

/* With `lock` held. The array borrows the names. */
static GPtrArray *names_in_use(Catalog *catalog, Kind kind)
{
    GPtrArray *names = g_ptr_array_new();
    g_autoptr(GPtrArray) entries = select_entries(catalog, kind, NULL, NULL);
    for (size_t i = 0; i < entries->len; i++)
        g_ptr_array_add(names, ((Entry *)entries->pdata[i])->name);
    for (size_t i = 0; i < catalog->claims->len; i++) {
        Claim *claim = catalog->claims->pdata[i];
        if (claim->kind == kind)
            g_ptr_array_extend(names, claim->names, NULL, NULL);
    }
    return names;
}

static Claim *claim_new(Catalog *catalog, Kind kind)
{
    Claim *claim = g_new(Claim, 1);
    *claim = (Claim){catalog, kind, g_ptr_array_new_with_free_func(g_free)};
    g_ptr_array_add(catalog->claims, claim);
    return claim;
}

static char *fresh_name(const char *stem, GPtrArray *used)
{
    for (;;) {
        /* It begins with a letter, so that it is never taken for the number of a fork. */
        g_autofree char *suffix = id_generate();
        suffix[GENERATED_SUFFIX_LENGTH] = '\0';
        g_autofree char *name = name_join(stem, suffix);
        if (g_ascii_isalpha(suffix[0]) &&
            !g_ptr_array_find_with_equal_func(used, name, g_str_equal, NULL))
            return g_steal_pointer(&name);
    }
}

Claim *catalog_claim(Catalog *catalog, Kind kind, const char *name, const char *stem,
                     GError **error)
{
    if (name && !name_check(name, error))
        return NULL;

    LOCK_SCOPE(&catalog->lock);
    g_autoptr(GPtrArray) used = names_in_use(catalog, kind);
    if (name && g_ptr_array_find_with_equal_func(used, name, g_str_equal, NULL)) {
        fail(error, TINE_ERROR_EXISTS,
             "the name '%s' is in use by another %s; choose a different "
             "one, or remove that %s",
             name, kind_describe(kind), kind_describe(kind));
        return NULL;
    }
    Claim *claim = claim_new(catalog, kind);
    g_ptr_array_add(claim->names, name ? g_strdup(name) : fresh_name(stem, used));
    return claim;
}

Claim *catalog_claim_numbered(Catalog *catalog, Kind kind, const char *stem, size_t count,
                              GError **error)
{
    if (!name_check(stem, error))
        return NULL;

    LOCK_SCOPE(&catalog->lock);
    g_autoptr(GPtrArray) used = names_in_use(catalog, kind);
    uint64_t number = 0;
    for (size_t i = 0; i < used->len; i++)
        number = MAX(number, name_number(used->pdata[i], stem));

    Claim *claim = claim_new(catalog, kind);
    while (claim->names->len < count) {
        g_autofree char *suffix = g_strdup_printf("%" PRIu64, ++number);
        g_autofree char *name = name_join(stem, suffix);
        if (!g_ptr_array_find_with_equal_func(used, name, g_str_equal, NULL))
            g_ptr_array_add(claim->names, g_steal_pointer(&name));
    }
    return claim;
}

char *claim_name(const Claim *claim, size_t index)
{
    return claim->names->pdata[index];
}

void claim_free(Claim *claim)
{
    LOCK_SCOPE(&claim->catalog->lock);
    g_ptr_array_remove_fast(claim->catalog->claims, claim);
    g_ptr_array_unref(claim->names);
    g_free(claim);
}

/* Writing. All of this runs under `write_lock`. */

/* Adds the draft to `batch`, and the entry that it will become to `entries`. */
static void stage(RecordBatch *batch, GPtrArray *entries, const Record__Entry *draft, char *parent)
{
    Record__Entry changed = *draft;
    changed.parent = parent;
    g_autoptr(GBytes) bytes = entry_serialize(&changed);
    size_t size;
    const void *data = g_bytes_get_data(bytes, &size);
    Entry *entry = entry_parse(data, size, NULL);
    g_assert(entry);
    record_batch_put(batch, TABLE, entry->id, data, size);
    g_ptr_array_add(entries, (void *)entry);
}

/* For drafts that were made before the removal and are committed after it. */
static void note_heir(Catalog *catalog, Entry *removed)
{
    if (g_hash_table_size(catalog->heirs) == MAX_HEIRS)
        g_hash_table_remove_all(catalog->heirs);
    if (entry_kind(removed) == KIND_SNAPSHOT)
        g_hash_table_insert(catalog->heirs, g_strdup(removed->id), g_strdup(removed->parent));
}

/* `removed` may be NULL. */
static bool apply(Catalog *catalog, RecordBatch *batch, Ingest *ingest, GPtrArray *entries,
                  GPtrArray *removed, GError **error)
{
    if (!records_commit(catalog->store, batch, ingest, error))
        return false;
    LOCK_SCOPE(&catalog->lock);
    for (size_t i = 0; i < entries->len; i++)
        remember(catalog, entries->pdata[i]);
    for (size_t i = 0; removed && i < removed->len; i++) {
        Entry *entry = removed->pdata[i];
        note_heir(catalog, entry);
        g_hash_table_remove(catalog->entries, entry->id);
    }
    return true;
}

static char *living_parent(Catalog *catalog, char *parent)
{
    for (char *heir; (heir = g_hash_table_lookup(catalog->heirs, parent));)
        parent = heir;
    return parent;
}

GPtrArray *catalog_commit(Catalog *catalog, const Record__Entry *const *drafts, size_t count,
                          Ingest *ingest, GError **error)
{
    g_autoptr(RecordBatch) batch = record_batch_new();
    g_autoptr(GPtrArray) entries = entry_array_new();
    LOCK_SCOPE(&catalog->write_lock);
    for (size_t i = 0; i < count; i++)
        stage(batch, entries, drafts[i], living_parent(catalog, drafts[i]->parent));
    return apply(catalog, batch, ingest, entries, NULL, error) ? g_steal_pointer(&entries) : NULL;
}

Entry *catalog_commit_one(Catalog *catalog, const Record__Entry *draft, Ingest *ingest,
                          GError **error)
{
    g_autoptr(GPtrArray) entries = catalog_commit(catalog, &draft, 1, ingest, error);
    return entries ? entry_ref(entries->pdata[0]) : NULL;
}

/* Also those that were being taken when some other image went. */
static void add_boots_of_lost_images(Catalog *catalog, GPtrArray *removed)
{
    g_autoptr(GPtrArray) snapshots = select_entries(catalog, KIND_SNAPSHOT, NULL, NULL);
    for (size_t i = 0; i < snapshots->len; i++) {
        Entry *snapshot = snapshots->pdata[i];
        Entry *image = g_hash_table_lookup(catalog->entries, snapshot->image_id);
        if (*snapshot->snapshot->boot_key && (!image || g_ptr_array_find(removed, image, NULL)))
            g_ptr_array_add(removed, (void *)entry_ref(snapshot));
    }
}

static char *surviving_parent(Catalog *catalog, Entry *entry, GPtrArray *removed)
{
    for (Entry *parent; (parent = g_hash_table_lookup(catalog->entries, entry->parent)) &&
                        g_ptr_array_find(removed, parent, NULL);)
        entry = parent;
    return entry->parent;
}

static void stage_removals(Catalog *catalog, RecordBatch *batch, GPtrArray *entries,
                           GPtrArray *removed)
{
    for (size_t i = 0; i < removed->len; i++) {
        Entry *entry = removed->pdata[i];
        g_autoptr(GPtrArray) children = select_entries(catalog, KIND_ANY, has_parent, entry->id);
        for (size_t j = 0; j < children->len; j++)
            if (!g_ptr_array_find(removed, children->pdata[j], NULL))
                stage(batch, entries, children->pdata[j],
                      surviving_parent(catalog, entry, removed));
        record_batch_delete(batch, TABLE, entry->id);
    }
}

Entry *catalog_commit_image(Catalog *catalog, const Record__Entry *draft, Ingest *ingest,
                            GError **error)
{
    g_autoptr(RecordBatch) batch = record_batch_new();
    g_autoptr(GPtrArray) entries = entry_array_new();
    LOCK_SCOPE(&catalog->write_lock);
    g_autoptr(GPtrArray) removed = select_entries(catalog, KIND_IMAGE, has_name, draft->name);
    g_ptr_array_remove(removed, g_hash_table_lookup(catalog->entries, draft->id));
    add_boots_of_lost_images(catalog, removed);
    stage(batch, entries, draft, living_parent(catalog, draft->parent));
    stage_removals(catalog, batch, entries, removed);
    return apply(catalog, batch, ingest, entries, removed, error) ? entry_ref(entries->pdata[0])
                                                                  : NULL;
}

static bool remove_entries(Catalog *catalog, const char *const *ids, size_t count, GError **error)
{
    g_autoptr(GPtrArray) removed = entry_array_new();
    bool has_image = false;
    for (size_t i = 0; i < count; i++) {
        Entry *entry = g_hash_table_lookup(catalog->entries, ids[i]);
        if (!entry)
            continue;
        g_ptr_array_add(removed, (void *)entry_ref(entry));
        has_image |= entry_kind(entry) == KIND_IMAGE;
    }
    if (has_image)
        add_boots_of_lost_images(catalog, removed);
    g_autoptr(RecordBatch) batch = record_batch_new();
    g_autoptr(GPtrArray) adopted = entry_array_new();
    stage_removals(catalog, batch, adopted, removed);
    return apply(catalog, batch, NULL, adopted, removed, error);
}

bool catalog_remove(Catalog *catalog, const char *id, GError **error)
{
    LOCK_SCOPE(&catalog->write_lock);
    if (!g_hash_table_contains(catalog->entries, id))
        return fail(error, TINE_ERROR_NOT_FOUND, "it has been removed already");
    return remove_entries(catalog, &id, 1, error);
}

bool catalog_remove_all(Catalog *catalog, const char *const *ids, size_t count, GError **error)
{
    LOCK_SCOPE(&catalog->write_lock);
    return remove_entries(catalog, ids, count, error);
}
