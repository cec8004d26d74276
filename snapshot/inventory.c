/* The roots of the collector's mark phase are the trees of the entries, the bases of the disks, and
 * the pins. Entries and disks are read only once the marker has begun. A disk may get another base
 * after that, or a new disk appear, but only from a tree that is pinned or was made by an ingest,
 * and the marker learns of all those. */
#include "snapshot/inventory.h"

#include <dirent.h>
#include <errno.h>

#include "cow-store/base/id.h"
#include "cow-store/disk/disk.h"

static const char *disk_id_of(Entry *entry)
{
    return entry && entry_kind(entry) == KIND_VM ? entry->vm->disk_id : "";
}

/* Adds the base of a VM's live disk, unless the VM has let go of that disk meanwhile. */
static bool parts_add_disk(GArray *parts, Catalog *catalog, Entry *entry, const char *disks,
                           GError **error)
{
    const char *id = disk_id_of(entry);
    if (!id_is_valid(id))
        return true;
    g_autofree char *directory = g_build_filename(disks, id, NULL);
    EntryPart part = {.name = "disk"};
    g_autoptr(GError) cause = NULL;
    if (disk_read_base(directory, &part.tree, &cause)) {
        g_array_append_val(parts, part);
        return true;
    }
    g_autoptr(Entry) current = catalog_get(catalog, entry->id);
    if (!g_str_equal(disk_id_of(current), id))
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

static GArray *parts_with_memory(Entry *entry, GHashTable *memories)
{
    GArray *parts = entry_list_parts(entry);
    const Tree *memory = memories ? g_hash_table_lookup(memories, entry->id) : NULL;
    if (memory)
        g_array_append_vals(parts, &(EntryPart){"memory", *memory}, 1);
    return parts;
}

static bool means_lost(const GError *error)
{
    return error->code == TINE_ERROR_DAMAGED || error->code == TINE_ERROR_FILE_MISSING;
}

/* Collecting */

static bool fail_hidden(GError **error, Entry *entry, const char *part)
{
    return fail(error, TINE_ERROR_DAMAGED,
                "the %s of the %s '%s' is damaged, and hides which pages are in use; run 'tine "
                "fsck', and remove what it names",
                part, kind_describe(entry_kind(entry)), entry->name);
}

static bool entry_mark(Marker *marker, Catalog *catalog, Entry *entry, const char *disks,
                       GError **error)
{
    if (entry_has_unknown_fields(entry))
        return fail(error, TINE_ERROR_UNSUPPORTED,
                    "a later Tine wrote the %s '%s', and only that can tell which pages it uses",
                    kind_describe(entry_kind(entry)), entry->name);
    g_autoptr(GArray) parts = entry_list_parts(entry);
    g_autoptr(GError) cause = NULL;
    if (!parts_add_disk(parts, catalog, entry, disks, &cause)) {
        if (means_lost(cause))
            return fail_hidden(error, entry, "disk");
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    for (size_t i = 0; i < parts->len; i++) {
        const EntryPart *part = &g_array_index(parts, EntryPart, i);
        TreeDamage damage;
        if (!marker_mark_tree(marker, &part->tree, &damage, error))
            return false;
        if (damage == TREE_DAMAGE_NODES)
            return fail_hidden(error, entry, part->name);
    }
    return true;
}

/* A disk that has no base is being made, from a tree that is pinned, or being removed. */
static bool disk_mark(Marker *marker, const char *disks, const char *id, GError **error)
{
    g_autofree char *directory = g_build_filename(disks, id, NULL);
    g_autoptr(GError) cause = NULL;
    Tree base;
    if (disk_read_base(directory, &base, &cause))
        return marker_mark_tree(marker, &base, &(TreeDamage){0}, error);
    if (means_lost(cause))
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

/* For disks that no entry names yet. directory_list() would take a failure for an empty folder. */
static bool disks_mark(Marker *marker, const char *disks, GError **error)
{
    g_autofree struct dirent **files = NULL;
    int count = scandir(disks, &files, NULL, NULL);
    bool marked = count >= 0 || fail_errno(error, "cannot list %s", disks);
    for (int i = 0; i < count; i++) {
        g_autofree struct dirent *file = files[i];
        marked =
            marked && (!id_is_valid(file->d_name) || disk_mark(marker, disks, file->d_name, error));
    }
    return marked;
}

bool inventory_collect(Catalog *catalog, const char *disks, Task *task, Collected *collected,
                       GError **error)
{
    *collected = (Collected){0};
    if (catalog_damaged_count(catalog) > 0)
        return fail(error, TINE_ERROR_DAMAGED,
                    "a record is damaged, and hides which pages are in use; run 'tine fsck', and "
                    "remove what it names");
    g_autoptr(Marker) marker = marker_begin(catalog_store(catalog), task, error);
    if (!marker)
        return false;
    g_autoptr(GPtrArray) entries = catalog_list(catalog, KIND_ANY);
    for (size_t i = 0; i < entries->len; i++)
        if (!entry_mark(marker, catalog, entries->pdata[i], disks, error))
            return false;
    return disks_mark(marker, disks, error) && space_collect(marker, collected, error);
}

/* Checking */

static void damaged_entry_free(void *data)
{
    DamagedEntry *damaged = data;
    entry_unref(damaged->entry);
    g_free(damaged->problem);
    g_free(damaged);
}

static bool entry_check(Marker *marker, const GArray *parts, Findings *findings, char **problem,
                        GError **error)
{
    for (size_t i = 0; i < parts->len; i++) {
        const EntryPart *part = &g_array_index(parts, EntryPart, i);
        TreeDamage damage;
        if (!marker_mark_tree(marker, &part->tree, &damage, error))
            return false;
        if (damage != TREE_DAMAGE_NONE)
            g_array_append_val(findings->damaged_trees, part->tree);
        if (damage != TREE_DAMAGE_NONE && !*problem)
            *problem = g_strdup_printf("pages of its %s are missing or damaged", part->name);
    }
    return true;
}

static bool entries_check(Marker *marker, Catalog *catalog, const char *disks, GHashTable *memories,
                          Findings *findings, GError **error)
{
    g_autoptr(GPtrArray) entries = catalog_list(catalog, KIND_ANY);
    findings->entry_count = entries->len;
    for (size_t i = 0; i < entries->len; i++) {
        Entry *entry = entries->pdata[i];
        g_autoptr(GArray) parts = parts_with_memory(entry, memories);
        g_autoptr(GError) cause = NULL;
        g_autofree char *problem = NULL;
        if (!parts_add_disk(parts, catalog, entry, disks, &cause))
            problem = g_strdup(cause->message);
        if (!entry_check(marker, parts, findings, &problem, error))
            return false;
        if (!problem)
            continue;
        DamagedEntry damaged = {entry_ref(entry), g_steal_pointer(&problem)};
        g_ptr_array_add(findings->damaged_entries, g_memdup2(&damaged, sizeof damaged));
    }
    return true;
}

Findings *inventory_check(Catalog *catalog, const char *disks, GHashTable *memories, Task *task,
                          GError **error)
{
    g_autoptr(Findings) findings = g_new0(Findings, 1);
    findings->damaged_entries = g_ptr_array_new_with_free_func(damaged_entry_free);
    findings->damaged_trees = g_array_new(false, false, sizeof(Tree));
    g_autoptr(Marker) marker = marker_begin(catalog_store(catalog), task, error);
    if (!marker || !space_check(marker, &findings->store, error) ||
        !entries_check(marker, catalog, disks, memories, findings, error) ||
        !catalog_check_records(catalog, &findings->restored_records, error))
        return NULL;
    findings->damaged_records = catalog_list_damaged(catalog);
    return g_steal_pointer(&findings);
}

void findings_free(Findings *findings)
{
    g_ptr_array_unref(findings->damaged_entries);
    g_array_unref(findings->damaged_trees);
    g_strfreev(findings->damaged_records);
    g_free(findings);
}

bool findings_are_clean(const Findings *findings)
{
    const StoreCheck *store = &findings->store;
    return store->damaged_frames == 0 && store->mended_index_entries == 0 &&
           store->unreadable_places == 0 && findings->damaged_entries->len == 0 &&
           findings->restored_records == 0 && !*findings->damaged_records;
}

/* Measuring */

UsageReport *inventory_measure(Catalog *catalog, const char *disks, GHashTable *memories,
                               Task *task, GError **error)
{
    g_autoptr(Marker) marker = marker_begin(catalog_store(catalog), task, error);
    if (!marker)
        return NULL;
    g_autoptr(UsageReport) report = g_new0(UsageReport, 1);
    report->entries = catalog_list(catalog, KIND_ANY);
    report->usages = g_new0(Usage, report->entries->len);
    g_autoptr(GPtrArray) owners = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (size_t i = 0; i < report->entries->len; i++) {
        g_autoptr(GArray) parts = parts_with_memory(report->entries->pdata[i], memories);
        parts_add_disk(parts, catalog, report->entries->pdata[i], disks, NULL);
        g_ptr_array_add(owners, entry_parts_to_trees(parts));
    }
    return space_measure(marker, owners, report->usages, &report->total, error)
               ? g_steal_pointer(&report)
               : NULL;
}

void usage_report_free(UsageReport *report)
{
    g_ptr_array_unref(report->entries);
    g_free(report->usages);
    g_free(report);
}
