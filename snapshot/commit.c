/* Changes to the catalog. All of this runs under `write_lock`. */
#include "cow-store/base/scope.h"
#include "snapshot/catalog-private.h"

enum {
    MAX_HEIRS = 4096
};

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
        catalog_remember(catalog, entries->pdata[i]);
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
        stage_with_policy(batch, entries, drafts[i], living_parent(catalog, drafts[i]->parent),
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

/* Also those that were being taken when some other image went. */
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
