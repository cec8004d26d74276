/* The catalog mirrors one table of the store in memory. A change is staged as a batch of records
 * and the entries that they will become, committed to the store, and only then put into memory.
 * Writers hold `write_lock` throughout, and take `lock` only for that last step, so a reader never
 * waits for the disk. */
#include "snapshot/catalog.h"

#include <inttypes.h>
#include <string.h>

#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/records.h"
#include "snapshot/name.h"

#define CATALOG_TABLE "entries"
#define RECORD_PREFIX CATALOG_TABLE "/"

enum {
    GENERATED_SUFFIX_LENGTH = 6,
    MAX_FORMER_PARENTS = 4096,
};

struct Catalog {
    Store *store;

    pthread_mutex_t write_lock;
    GHashTable *former_parents; /* the id of a snapshot removed lately -> its parent's */

    /* `entries` and `damaged` change under both locks, so either allows reading. */
    pthread_mutex_t lock;
    GHashTable *entries; /* id -> Entry */
    GPtrArray *damaged;  /* as records_list_damaged() names them */
    GPtrArray *reservations;
    /* Since it was opened, for snapshots that were read or drafted before. Locked as `entries`. */
    Revocations *revocations;
};

typedef bool (*EntryTest)(Entry *entry, const char *text);

struct NameReservation {
    Catalog *catalog;
    Kind kind;
    GPtrArray *names;
};

/* With both locks held. Takes in a new entry, which is committed. */
static void catalog_remember(Catalog *catalog, Entry *entry)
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
        .former_parents = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .entries =
            g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)entry_unref),
        .damaged = g_ptr_array_new_with_free_func(g_free),
        .reservations = g_ptr_array_new(),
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
            g_ptr_array_add(catalog->damaged, g_strconcat(RECORD_PREFIX, record->key, NULL));
    }
    return catalog_check_records(catalog, &(size_t){0}, error) ? g_steal_pointer(&catalog) : NULL;
}

void catalog_free(Catalog *catalog)
{
    g_hash_table_unref(catalog->former_parents);
    g_hash_table_unref(catalog->entries);
    g_ptr_array_unref(catalog->damaged);
    g_ptr_array_unref(catalog->reservations);
    revocations_free(catalog->revocations);
    g_free(catalog);
}

Store *catalog_store(const Catalog *catalog)
{
    return catalog->store;
}

/* Looking up */

static bool entry_has_name(Entry *entry, const char *text)
{
    return g_str_equal(entry->name, text);
}

static bool has_id_prefix(Entry *entry, const char *text)
{
    return strlen(text) >= MIN_ID_PREFIX_LENGTH && g_str_has_prefix(entry->id, text);
}

/* With a lock held. Without a test, every entry of `kinds`. */
static GPtrArray *catalog_select(Catalog *catalog, Kind kinds, EntryTest test, const char *text)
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

/* Reserving names */

/* With `lock` held. The array borrows the names. */
static GPtrArray *names_in_use(Catalog *catalog, Kind kind)
{
    GPtrArray *names = g_ptr_array_new();
    g_autoptr(GPtrArray) entries = catalog_select(catalog, kind, NULL, NULL);
    for (size_t i = 0; i < entries->len; i++)
        g_ptr_array_add(names, ((Entry *)entries->pdata[i])->name);
    for (size_t i = 0; i < catalog->reservations->len; i++) {
        NameReservation *reservation = catalog->reservations->pdata[i];
        if (reservation->kind == kind)
            g_ptr_array_extend(names, reservation->names, NULL, NULL);
    }
    return names;
}

static NameReservation *reservation_new(Catalog *catalog, Kind kind)
{
    NameReservation *reservation = g_new(NameReservation, 1);
    *reservation = (NameReservation){catalog, kind, g_ptr_array_new_with_free_func(g_free)};
    g_ptr_array_add(catalog->reservations, reservation);
    return reservation;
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

NameReservation *catalog_reserve_name(Catalog *catalog, Kind kind, const char *name,
                                      const char *stem, GError **error)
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
    NameReservation *reservation = reservation_new(catalog, kind);
    g_ptr_array_add(reservation->names, name ? g_strdup(name) : fresh_name(stem, used));
    return reservation;
}

NameReservation *catalog_reserve_numbered_names(Catalog *catalog, Kind kind, const char *stem,
                                                size_t count, GError **error)
{
    if (!name_check(stem, error))
        return NULL;

    LOCK_SCOPE(&catalog->lock);
    g_autoptr(GPtrArray) used = names_in_use(catalog, kind);
    uint64_t number = 0;
    for (size_t i = 0; i < used->len; i++)
        number = MAX(number, name_number(used->pdata[i], stem));

    NameReservation *reservation = reservation_new(catalog, kind);
    while (reservation->names->len < count) {
        g_autofree char *suffix = g_strdup_printf("%" PRIu64, ++number);
        g_autofree char *name = name_join(stem, suffix);
        if (!g_ptr_array_find_with_equal_func(used, name, g_str_equal, NULL))
            g_ptr_array_add(reservation->names, g_steal_pointer(&name));
    }
    return reservation;
}

char *name_reservation_get(const NameReservation *reservation, size_t index)
{
    return reservation->names->pdata[index];
}

void name_reservation_free(NameReservation *reservation)
{
    LOCK_SCOPE(&reservation->catalog->lock);
    g_ptr_array_remove_fast(reservation->catalog->reservations, reservation);
    g_ptr_array_unref(reservation->names);
    g_free(reservation);
}

/* Committing and removing, all under `write_lock` */

static bool has_parent(Entry *entry, const char *text)
{
    return g_str_equal(entry->parent, text);
}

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
    record_batch_put(batch, CATALOG_TABLE, entry->id, data, size);
    g_ptr_array_add(entries, (void *)entry);
}

/* For drafts that were made before the removal and are committed after it. */
static void note_former_parent(Catalog *catalog, Entry *removed)
{
    if (g_hash_table_size(catalog->former_parents) == MAX_FORMER_PARENTS)
        g_hash_table_remove_all(catalog->former_parents);
    if (entry_kind(removed) == KIND_SNAPSHOT)
        g_hash_table_insert(catalog->former_parents, g_strdup(removed->id),
                            g_strdup(removed->parent));
}

/* `removed` may be NULL. */
static bool apply(Catalog *catalog, RecordBatch *batch, Ingest *ingest, GPtrArray *entries,
                  GPtrArray *removed, GError **error)
{
    if (!records_commit(catalog->store, batch, ingest, error))
        return false;
    LOCK_SCOPE(&catalog->lock);
    for (size_t i = 0; i < entries->len; i++)
        catalog_remember(catalog, entries->pdata[i]);
    for (size_t i = 0; removed && i < removed->len; i++) {
        Entry *entry = removed->pdata[i];
        note_former_parent(catalog, entry);
        g_hash_table_remove(catalog->entries, entry->id);
    }
    return true;
}

static char *existing_parent(Catalog *catalog, char *parent)
{
    for (char *above; (above = g_hash_table_lookup(catalog->former_parents, parent));)
        parent = above;
    return parent;
}

/* As stage(). Unless `policy` is NULL, the draft is a snapshot and gets that one. */
static void stage_with_policy(RecordBatch *batch, GPtrArray *entries, const Record__Entry *draft,
                              char *parent, Record__Policy *policy)
{
    Record__Entry changed = *draft;
    Record__Snapshot snapshot;
    if (policy) {
        snapshot = *draft->snapshot;
        snapshot.policy = policy;
        changed.snapshot = &snapshot;
    }
    stage(batch, entries, &changed, parent);
}

/* Adds what a VM's draft revokes to `made`, and stages the snapshots that this concerns. */
static void stage_revocations(Catalog *catalog, RecordBatch *batch, GPtrArray *entries,
                              const Record__Entry *draft, Revocations *made)
{
    Entry *before = g_hash_table_lookup(catalog->entries, draft->id);
    if (!before || entry_kind(draft) != KIND_VM || !revocations_add(made, before, draft))
        return;
    g_autoptr(GPtrArray) snapshots = catalog_select(catalog, KIND_SNAPSHOT, NULL, NULL);
    for (size_t i = 0; i < snapshots->len; i++) {
        Entry *snapshot = snapshots->pdata[i];
        g_autofree Record__Policy *policy = revocations_apply(made, snapshot);
        if (policy)
            stage_with_policy(batch, entries, snapshot, snapshot->parent, policy);
    }
}

GPtrArray *catalog_commit(Catalog *catalog, const Record__Entry *const *drafts, size_t count,
                          Ingest *ingest, GError **error)
{
    g_autoptr(RecordBatch) batch = record_batch_new();
    g_autoptr(GPtrArray) entries = entry_array_new();
    g_autoptr(Revocations) made = revocations_new();
    LOCK_SCOPE(&catalog->write_lock);
    for (size_t i = 0; i < count; i++) {
        g_autofree Record__Policy *policy = revocations_apply(catalog->revocations, drafts[i]);
        stage_with_policy(batch, entries, drafts[i], existing_parent(catalog, drafts[i]->parent),
                          policy);
    }
    for (size_t i = 0; i < count; i++)
        stage_revocations(catalog, batch, entries, drafts[i], made);
    if (!apply(catalog, batch, ingest, entries, NULL, error))
        return NULL;
    g_ptr_array_set_size(entries, (int)count);
    LOCK_SCOPE(&catalog->lock);
    revocations_merge(catalog->revocations, made);
    return g_steal_pointer(&entries);
}

Entry *catalog_commit_one(Catalog *catalog, const Record__Entry *draft, Ingest *ingest,
                          GError **error)
{
    g_autoptr(GPtrArray) entries = catalog_commit(catalog, &draft, 1, ingest, error);
    return entries ? entry_ref(entries->pdata[0]) : NULL;
}

bool catalog_review_policies(Catalog *catalog, ClauseTest keeps, void *data, GError **error)
{
    g_autoptr(RecordBatch) batch = record_batch_new();
    g_autoptr(GPtrArray) entries = entry_array_new();
    LOCK_SCOPE(&catalog->write_lock);
    g_autoptr(GPtrArray) snapshots = catalog_select(catalog, KIND_SNAPSHOT, NULL, NULL);
    for (size_t i = 0; i < snapshots->len; i++) {
        Entry *snapshot = snapshots->pdata[i];
        const Record__Policy *stored = snapshot->snapshot->policy;
        if (!stored || stored->revision > 0 || stored->n_allow + stored->n_secrets == 0)
            continue;
        g_autofree Record__Policy *policy = snapshot_filter_policy(snapshot, keeps, data);
        policy->revision = FIRST_POLICY_REVISION;
        stage_with_policy(batch, entries, snapshot, snapshot->parent, policy);
    }
    bool stored = entries->len == 0 || records_commit(catalog->store, batch, NULL, error);
    LOCK_SCOPE(&catalog->lock);
    for (size_t i = 0; i < entries->len; i++)
        catalog_remember(catalog, entries->pdata[i]);
    return stored;
}

/* Adds the boot snapshots of the images in `removed`, and those of any image that was removed while
 * they were being taken. */
static void add_boots_of_lost_images(Catalog *catalog, GPtrArray *removed)
{
    g_autoptr(GPtrArray) snapshots = catalog_select(catalog, KIND_SNAPSHOT, NULL, NULL);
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
        g_autoptr(GPtrArray) children = catalog_select(catalog, KIND_ANY, has_parent, entry->id);
        for (size_t j = 0; j < children->len; j++)
            if (!g_ptr_array_find(removed, children->pdata[j], NULL))
                stage(batch, entries, children->pdata[j],
                      surviving_parent(catalog, entry, removed));
        record_batch_delete(batch, CATALOG_TABLE, entry->id);
    }
}

Entry *catalog_commit_image(Catalog *catalog, const Record__Entry *draft, Ingest *ingest,
                            GError **error)
{
    g_autoptr(RecordBatch) batch = record_batch_new();
    g_autoptr(GPtrArray) entries = entry_array_new();
    LOCK_SCOPE(&catalog->write_lock);
    g_autoptr(GPtrArray) removed = catalog_select(catalog, KIND_IMAGE, entry_has_name, draft->name);
    g_ptr_array_remove(removed, g_hash_table_lookup(catalog->entries, draft->id));
    add_boots_of_lost_images(catalog, removed);
    stage(batch, entries, draft, existing_parent(catalog, draft->parent));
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
    g_autoptr(GPtrArray) reparented = entry_array_new();
    stage_removals(catalog, batch, reparented, removed);
    return apply(catalog, batch, NULL, reparented, removed, error);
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

/* Damaged records. A record that cannot be read stays in the store until a user gives it up. Until
 * then nothing is collected, since nobody knows what it kept. */

static const char *id_in(const char *name)
{
    return g_str_has_prefix(name, RECORD_PREFIX) ? name + strlen(RECORD_PREFIX) : name;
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

/* The damaged record is removed first, by records_remove_damaged(), which checks that LMDB can
 * safely free it. */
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
