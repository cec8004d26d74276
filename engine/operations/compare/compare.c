/* A comparison takes a scratch snapshot of each side that is a VM, scans both snapshots, and
 * compares the results. */
#include "engine/operations/compare/compare.h"

#include "engine/core/scratch.h"
#include "engine/host/workers.h"
#include "engine/operations/compare/patch.h"
#include "engine/operations/compare/scan.h"
#include "guest-agent/scan/contract.h"
#include "snapshot/name.h"

enum {
    MAX_PATHS_BYTES = 100 * 1000,
};

/* What the scans of both sides share. Index 0 is before, and 1 is after. */
typedef struct {
    Engine *engine;
    Entry *const *sources;
    Entry *const *snapshots;
    const char *const *paths;
    ScanResult **scans;
    Task *task;
} ScanPair;

static GStrv make_paths_plain(const char *const *paths, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    size_t size = 0;
    for (const char *const *path = *paths ? paths : (const char *[]){"/", NULL}; *path; path++) {
        g_autofree char *plain = path_make_plain(*path);
        g_strv_builder_add(builder, plain);
        size += strlen(plain) + 1;
    }
    if (size <= MAX_PATHS_BYTES)
        return g_strv_builder_end(builder);
    fail(error, TINE_ERROR_INVALID, "the paths have over %d bytes together", MAX_PATHS_BYTES);
    return NULL;
}

static bool scan_side(size_t side, void *data, GError **error)
{
    const ScanPair *pair = data;
    pair->scans[side] =
        inspection_vm_scan(pair->engine, pair->snapshots[side], pair->paths, pair->task, error);
    return pair->scans[side] ||
           fail_context(error, "a copy of '%s' did not show its files (--disk-only needs none)",
                        pair->sources[side]->name);
}

static bool scan_pair(ScanPair *pair, bool disk_only, GError **error)
{
    if (disk_only)
        return offline_scan(pair->engine, pair->snapshots, 2, pair->paths, false, pair->scans,
                            pair->task, error);
    g_autoptr(GError) cause = NULL;
    bool scanned = workers_finish(workers_start(2, 2, scan_side, pair), &cause);
    if (!task_check(pair->task, error))
        return false;
    if (!scanned)
        g_propagate_error(error, g_steal_pointer(&cause));
    return scanned;
}

static const ListedFile *scan_result_find(const ScanResult *scan, const char *path)
{
    return listed_file_find(scan->listing->files, path);
}

/* A mistyped path must not read as "no difference". */
static bool check_paths(const Comparison *comparison, GError **error)
{
    for (char **path = comparison->paths; *path; path++) {
        g_autofree char *quoted = name_quote(*path);
        if (!scan_result_find(comparison->scans[0], *path) &&
            !scan_result_find(comparison->scans[1], *path))
            return fail(error, TINE_ERROR_NOT_FOUND, "neither has %s", quoted);
    }
    return true;
}

static bool compare_snapshots(Comparison *comparison, ScanPair *pair, bool disk_only,
                              GError **error)
{
    Store *store = engine_store(pair->engine);
    Task *task = pair->task;
    Content old = content_from_record(pair->snapshots[0]->snapshot->content);
    Content new = content_from_record(pair->snapshots[1]->snapshot->content);
    if (!pages_compare(store, &old.memory, &new.memory, &comparison->memory_bytes, task, error) ||
        !pages_compare(store, &old.disk, &new.disk, &comparison->disk_bytes, task, error) ||
        !scan_pair(pair, disk_only, error) || !check_paths(comparison, error))
        return false;

    /* Two copies of one snapshot drift apart a little before they are stopped. */
    bool same = comparison->memory_bytes == 0 && comparison->disk_bytes == 0;
    const ScanResult *first = pair->scans[0], *second = same ? first : pair->scans[1];
    comparison->processes = members_compare(first->listing->processes, second->listing->processes,
                                            listed_process_compare);
    comparison->ports =
        members_compare(first->listing->ports, second->listing->ports, listed_port_compare);
    comparison->files = files_compare(first, second, task, error);
    return comparison->files != NULL;
}

static bool drop_ignored(Comparison *comparison, Task *task, GError **error)
{
    size_t count = comparison->files->len;
    if (!changes_drop_ignored(comparison->files, comparison->scans[0], comparison->scans[1],
                              (const char *const *)comparison->paths, task, error))
        return fail_context(error, "cannot tell what git ignores");
    comparison->ignored_count = count - comparison->files->len;
    return true;
}

static bool compare_sources(Comparison *comparison, Engine *engine, Entry *const *sources,
                            const CompareOptions *options, Task *task, GError **error)
{
    g_autoptr(Entry) before = scratch_snapshot_take(engine, sources[0], task, error);
    if (!before)
        return false;
    g_autoptr(Entry) after = sources[0] == sources[1]
                                 ? entry_ref(before)
                                 : scratch_snapshot_take(engine, sources[1], task, error);
    if (!after)
        return false;

    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    if (options->drops_ignored)
        g_strv_builder_add(builder, SCAN_GIT);
    g_strv_builder_addv(builder, (const char **)comparison->paths);
    g_auto(GStrv) paths = g_strv_builder_end(builder);
    ScanPair pair = {
        engine, sources, (Entry *[]){before, after}, (const char *const *)paths, comparison->scans,
        task};
    return compare_snapshots(comparison, &pair, options->disk_only, error) &&
           (!options->drops_ignored || drop_ignored(comparison, task, error));
}

Comparison *engine_compare(Engine *engine, const CompareOptions *options, Task *task,
                           GError **error)
{
    Catalog *catalog = engine_catalog(engine);
    g_autoptr(Entry) before =
        catalog_resolve(catalog, options->before, KIND_VM | KIND_SNAPSHOT, error);
    g_autoptr(Entry) after =
        before ? catalog_resolve(catalog, options->after, KIND_VM | KIND_SNAPSHOT, error) : NULL;
    if (!after)
        return NULL;
    g_autoptr(Comparison) comparison = g_new0(Comparison, 1);
    comparison->paths = make_paths_plain(options->paths, error);
    if (comparison->paths &&
        compare_sources(comparison, engine, (Entry *[]){before, after}, options, task, error))
        return g_steal_pointer(&comparison);
    fail_context(error, "cannot compare '%s' with '%s'", before->name, after->name);
    return NULL;
}

void comparison_free(Comparison *comparison)
{
    g_clear_pointer(&comparison->files, g_array_unref);
    g_clear_pointer(&comparison->processes, g_array_unref);
    g_clear_pointer(&comparison->ports, g_array_unref);
    g_clear_pointer(&comparison->scans[0], scan_result_free);
    g_clear_pointer(&comparison->scans[1], scan_result_free);
    g_strfreev(comparison->paths);
    g_free(comparison);
}

/* Patches */

static bool is_folder_or_nothing(const ScanResult *scan, const char *path)
{
    const ListedFile *file = scan_result_find(scan, path);
    return !file || file->type == AGENT__FILE_TYPE__FILE_TYPE_DIRECTORY;
}

static bool folder_has_all(const Comparison *comparison, const char *folder)
{
    for (char **path = comparison->paths; *path; path++)
        if (!path_below(*path, folder))
            return false;
    return is_folder_or_nothing(comparison->scans[0], folder) &&
           is_folder_or_nothing(comparison->scans[1], folder);
}

static char *find_common_folder(const Comparison *comparison)
{
    char *folder = g_strdup(comparison->paths[0]);
    while (folder[1] && !folder_has_all(comparison, folder))
        folder[MAX(strrchr(folder, '/') - folder, 1)] = '\0';
    return folder;
}

bool comparison_write_patch(const Comparison *comparison, PatchFunc take, void *data,
                            GError **error)
{
    g_autofree char *folder = find_common_folder(comparison);
    for (size_t i = 0; i < comparison->files->len; i++) {
        g_autoptr(GString) patch = g_string_new(NULL);
        if (!patch_append(patch, comparison->scans[0], comparison->scans[1],
                          &g_array_index(comparison->files, Change, i), folder, error) ||
            !take(patch->str, patch->len, data, error))
            return fail_context(error, "cannot make the patch");
    }
    return true;
}
