#include "engine/operations/compare/compare.h"

#include "engine/core/scratch.h"
#include "engine/operations/compare/ignored.h"
#include "engine/operations/compare/offline.h"
#include "engine/operations/compare/patch.h"
#include "guest-agent/scan/contract.h"
#include "snapshot/name.h"

enum {
    MAX_PATHS_BYTES = 100 * 1000
};

typedef struct {
    Engine *engine;
    Entry *source;
    Entry *moment;
    const char *const *paths; /* for the survey */
    Task *task;
    GError *error;
} Side;

static void side_clear(Side *side)
{
    g_clear_pointer(&side->source, entry_unref);
    g_clear_pointer(&side->moment, entry_unref);
    g_clear_error(&side->error);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Side, side_clear)

char *path_make_plain(const char *path)
{
    return g_canonicalize_filename(path + strspn(path, "/"), "/");
}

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

static void *survey_side(void *data)
{
    Side *side = data;
    return lookout_survey(side->engine, side->moment, side->paths, side->task, &side->error);
}

static bool side_check(Side *side, GError **error)
{
    if (!side->error)
        return true;
    g_propagate_error(error, g_steal_pointer(&side->error));
    return fail_context(error, "a copy of '%s' did not show its files (--disk-only needs none)",
                        side->source->name);
}

static bool survey(Side *before, Side *after, bool disk_only, Scene **scenes, GError **error)
{
    if (disk_only)
        return offline_survey(before->engine, (Entry *[]){before->moment, after->moment}, 2,
                              before->paths, false, scenes, before->task, error);
    GThread *thread = g_thread_new("lookout", survey_side, before);
    scenes[1] = survey_side(after);
    scenes[0] = g_thread_join(thread);
    return task_check(before->task, error) && side_check(before, error) && side_check(after, error);
}

static const ListedFile *scene_find(const Scene *scene, const char *path)
{
    return listed_file_find(scene->listing->files, path);
}

/* A mistyped path must not read as "no difference". */
static bool check_paths(const Comparison *comparison, GError **error)
{
    for (char **path = comparison->paths; *path; path++) {
        g_autofree char *quoted = name_quote(*path);
        if (!scene_find(comparison->scenes[0], *path) && !scene_find(comparison->scenes[1], *path))
            return fail(error, TINE_ERROR_NOT_FOUND, "neither has %s", quoted);
    }
    return true;
}

static bool compare_sides(Comparison *comparison, Side *before, Side *after, bool disk_only,
                          GError **error)
{
    Engine *engine = before->engine;
    Task *task = before->task;
    before->moment = scratch_snapshot_take(engine, before->source, task, error);
    if (before->moment && before->source == after->source)
        after->moment = entry_ref(before->moment);
    else if (before->moment)
        after->moment = scratch_snapshot_take(engine, after->source, task, error);
    if (!after->moment)
        return false;

    Store *store = engine_store(engine);
    Content old = content_from_record(before->moment->snapshot->content);
    Content new = content_from_record(after->moment->snapshot->content);
    Scene **scenes = comparison->scenes;
    if (!pages_compare(store, &old.memory, &new.memory, &comparison->memory_bytes, task, error) ||
        !pages_compare(store, &old.disk, &new.disk, &comparison->disk_bytes, task, error) ||
        !survey(before, after, disk_only, scenes, error) || !check_paths(comparison, error))
        return false;

    /* Two copies of one moment drift apart a little before they are stopped. */
    bool same = comparison->memory_bytes == 0 && comparison->disk_bytes == 0;
    const Scene *first = scenes[0], *second = same ? first : scenes[1];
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
    if (!changes_drop_ignored(comparison->files, comparison->scenes[0], comparison->scenes[1],
                              (const char *const *)comparison->paths, task, error))
        return fail_context(error, "cannot tell what git ignores");
    comparison->ignored_count = count - comparison->files->len;
    return true;
}

static bool compare_paths(Comparison *comparison, Side *before, Side *after,
                          const CompareOptions *options, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    if (options->drops_ignored)
        g_strv_builder_add(builder, SURVEY_GIT);
    g_strv_builder_addv(builder, (const char **)comparison->paths);
    g_auto(GStrv) paths = g_strv_builder_end(builder);
    before->paths = after->paths = (const char *const *)paths;
    return compare_sides(comparison, before, after, options->disk_only, error) &&
           (!options->drops_ignored || drop_ignored(comparison, before->task, error));
}

static bool side_resolve(Side *side, const char *reference, GError **error)
{
    side->source =
        catalog_resolve(engine_catalog(side->engine), reference, KIND_VM | KIND_SNAPSHOT, error);
    return side->source != NULL;
}

Comparison *engine_compare(Engine *engine, const CompareOptions *options, Task *task,
                           GError **error)
{
    g_auto(Side) before = {.engine = engine, .task = task};
    g_auto(Side) after = before;
    if (!side_resolve(&before, options->before, error) ||
        !side_resolve(&after, options->after, error))
        return NULL;
    g_autoptr(Comparison) comparison = g_new0(Comparison, 1);
    comparison->paths = make_paths_plain(options->paths, error);
    if (comparison->paths && compare_paths(comparison, &before, &after, options, error))
        return g_steal_pointer(&comparison);
    fail_context(error, "cannot compare '%s' with '%s'", before.source->name, after.source->name);
    return NULL;
}

void comparison_free(Comparison *comparison)
{
    g_clear_pointer(&comparison->files, g_array_unref);
    g_clear_pointer(&comparison->processes, g_array_unref);
    g_clear_pointer(&comparison->ports, g_array_unref);
    g_clear_pointer(&comparison->scenes[0], scene_free);
    g_clear_pointer(&comparison->scenes[1], scene_free);
    g_strfreev(comparison->paths);
    g_free(comparison);
}

/* Patches */

static bool is_folder_or_nothing(const Scene *scene, const char *path)
{
    const ListedFile *file = scene_find(scene, path);
    return !file || file->type == AGENT__FILE_TYPE__FILE_TYPE_DIRECTORY;
}

static bool folder_has_all(const Comparison *comparison, const char *folder)
{
    for (char **path = comparison->paths; *path; path++)
        if (!path_below(*path, folder))
            return false;
    return is_folder_or_nothing(comparison->scenes[0], folder) &&
           is_folder_or_nothing(comparison->scenes[1], folder);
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
        if (!patch_append(patch, comparison->scenes[0], comparison->scenes[1],
                          &g_array_index(comparison->files, Change, i), folder, error) ||
            !take(patch->str, patch->len, data, error))
            return fail_context(error, "cannot make the patch");
    }
    return true;
}
