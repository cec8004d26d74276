/* Building an image from a Dockerfile. Whatever can be refused is refused before the first step:
 * the plan is made, and every COPY's sources are found. Then each step is either found in the cache
 * or run in the build VM, which boots only when a step needs it.
 *
 * A cached step is an automatic snapshot of a disk alone, with a `build_key`. Nothing depends on
 * one, so it may be removed at any time. The key covers the content of the disk before the step,
 * and not the previous key. So when a step runs again and gives another disk, nothing that was
 * built on the old one is used. */
#include <inttypes.h>

#include "cow-store/base/id.h"
#include "engine/core/draft.h"
#include "engine/operations/images/dockerfile/build-vm.h"
#include "engine/operations/images/image.h"
#include "engine/operations/network/policy.h"
#include "images/dockerfile/lines.h"
#include "snapshot/label.h"
#include "snapshot/name.h"

enum {
    MAX_INSTRUCTION_CHARACTERS = 1000,
};

typedef struct {
    Engine *engine;
    const BuildOptions *options;
    Task *task;

    Entry *base;
    const Recipe *recipe; /* of a built-in base that has yet to be made */
    Plan *plan;
    Context *context;
    Record__Boot boot; /* the base's, without its config */
    Record__Profile profile;

    Entry *latest; /* the last step that changed the disk, or the base */
    Tree disk;
    Pin *grown; /* on the disk before the first step */
    uint64_t added_bytes;
    BuildVm *vm; /* NULL until a step must run; its disk is `disk` */
} Build;

static void build_clear(Build *build)
{
    g_clear_pointer(&build->vm, build_vm_free);
    g_clear_pointer(&build->grown, pin_free);
    g_clear_pointer(&build->latest, entry_unref);
    g_clear_pointer(&build->context, context_free);
    g_clear_pointer(&build->plan, plan_free);
    g_clear_pointer(&build->base, entry_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Build, build_clear)

/* An image's config, as the settings that a Dockerfile changes */

static GStrv list_copy(char *const *texts, size_t count)
{
    GStrv list = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++)
        list[i] = g_strdup(texts[i]);
    return list;
}

static ImageSettings settings_from_record(const Record__Config *config)
{
    ImageSettings settings = image_settings_new();
    if (!config)
        return settings;
    g_free(settings.directory);
    g_free(settings.user);
    settings.environment = list_copy(config->environment, config->n_environment);
    settings.directory = g_strdup(config->directory);
    settings.user = g_strdup(config->user);
    settings.entrypoint = list_copy(config->entrypoint, config->n_entrypoint);
    settings.command = list_copy(config->command, config->n_command);
    settings.exposed_ports = list_copy(config->exposed_ports, config->n_exposed_ports);
    for (size_t i = 0; i < config->n_labels; i++)
        g_hash_table_replace(settings.labels, g_strdup(config->labels[i]->key),
                             g_strdup(config->labels[i]->value));
    return settings;
}

static char **list_lend(GStrv list, size_t *count)
{
    *count = list ? g_strv_length(list) : 0;
    return list;
}

/* The record borrows from the settings and from `labels`. */
static Record__Config settings_to_record(const ImageSettings *settings, GPtrArray *labels)
{
    Record__Config config = RECORD__CONFIG__INIT;
    config.environment = list_lend(settings->environment, &config.n_environment);
    config.directory = settings->directory;
    config.user = settings->user;
    config.entrypoint = list_lend(settings->entrypoint, &config.n_entrypoint);
    config.command = list_lend(settings->command, &config.n_command);
    config.exposed_ports = list_lend(settings->exposed_ports, &config.n_exposed_ports);
    config.labels = (Record__Label **)labels->pdata;
    config.n_labels = labels->len;
    return config;
}

/* The cache */

/* A hash of the disk that the step starts from, of what it does, and of what it copies. `selection`
 * is NULL for RUN. */
static char *step_cache_key(const Tree *disk, const Step *step, const Selection *selection,
                            Task *task, GError **error)
{
    g_autofree char *root = page_id_to_text(&disk->root);
    g_autofree char *identity = step_identify(step);
    g_autofree char *text = g_strdup_printf("%s %" PRIu64 " %s", root, disk->size_bytes, identity);
    g_autoptr(GChecksum) digest = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(digest, (const uint8_t *)text, -1);
    if (selection && !selection_digest(selection, digest, task, error))
        return NULL;
    return g_strdup(g_checksum_get_string(digest));
}

/* The newest with that key, or NULL. */
static Entry *step_cache_find(Engine *engine, const char *key)
{
    g_autoptr(GPtrArray) snapshots = catalog_list(engine_catalog(engine), KIND_SNAPSHOT);
    for (size_t i = snapshots->len; i-- > 0;)
        if (g_str_equal(((Entry *)snapshots->pdata[i])->snapshot->build_key, key))
            return entry_ref(snapshots->pdata[i]);
    return NULL;
}

static Entry *step_cache_add(const Build *build, const Step *step, const char *key,
                             const Tree *disk, Ingest *ingest, GError **error)
{
    Engine *engine = build->engine;
    g_autofree char *stem = name_join(text_or_null(build->options->naming.name) ?: "image", "step");
    g_autoptr(NameReservation) name =
        catalog_reserve_name(engine_catalog(engine), KIND_SNAPSHOT, NULL, stem, error);
    if (!name)
        return NULL;
    const char *text = step->text;
    g_autofree char *instruction =
        g_utf8_substring(text, 0, MIN(g_utf8_strlen(text, -1), MAX_INSTRUCTION_CHARACTERS));

    const Content content = {.disk = *disk};
    ContentDraft content_draft;
    Record__Snapshot snapshot = RECORD__SNAPSHOT__INIT;
    snapshot.profile = (Record__Profile *)&build->profile;
    snapshot.content = content_to_record(&content, &content_draft);
    snapshot.automatic = true;
    snapshot.needs_identity = true;
    snapshot.added_bytes = ingest_added_bytes(ingest);
    snapshot.build_key = (char *)key;
    snapshot.instruction = instruction;

    g_autofree char *id = id_generate();
    Record__Entry entry = entry_draft(id, name_reservation_get(name, 0), NULL);
    entry_draft_inherit_image(&entry, build->latest);
    if (entry_kind(build->latest) == KIND_SNAPSHOT)
        entry.parent = build->latest->id;
    entry.kind_case = RECORD__ENTRY__KIND_SNAPSHOT;
    entry.snapshot = &snapshot;
    return catalog_commit_one(engine_catalog(engine), &entry, ingest, error);
}

/* Preparing */

static bool find_base(Build *build, GError **error)
{
    unsigned line;
    const char *reference = dockerfile_base(build->options->dockerfile, &line);
    build->base = catalog_resolve(engine_catalog(build->engine), reference, KIND_IMAGE, NULL);
    build->recipe = image_find_recipe(reference, build->base);
    if (build->recipe)
        g_clear_pointer(&build->base, entry_unref);
    if (build->base || build->recipe)
        return true;
    g_autofree char *quoted = name_quote(reference);
    if (g_str_equal(reference, "scratch"))
        fail(error, TINE_ERROR_INVALID,
             "FROM scratch is not supported; make an image of a tarball with 'tine image import'");
    else
        fail(error, TINE_ERROR_NOT_FOUND,
             "there is no image named %s; bring it in with 'tine image import SOURCE --name NAME', "
             "and write FROM NAME",
             quoted);
    fail_on_line(error, line);
    return false;
}

static bool check_sources(Build *build, GError **error)
{
    for (unsigned i = 0; i < build->plan->steps->len; i++) {
        const Step *step = build->plan->steps->pdata[i];
        if (step->kind != STEP_COPY)
            continue;
        g_autoptr(Selection) selection = selection_new(build->context, step->words, error);
        if (!selection)
            return fail_on_line(error, step->line);
    }
    return true;
}

/* A built-in image has no config, so none of this waits for it to be made. */
static bool prepare(Build *build, GError **error)
{
    const BuildOptions *options = build->options;
    if (!policy_check_added(build->engine, &options->policy, error) || !find_base(build, error))
        return false;
    Entry *base = build->base;
    build->profile =
        sizing_default(base ? base->image->disk->size_bytes : build->recipe->disk_bytes);
    if (!sizing_apply(&build->profile, options->memory_bytes, options->cpus, options->disk_bytes,
                      error))
        return false;
    build->plan = dockerfile_plan(
        options->dockerfile, settings_from_record(base ? base->image->boot->config : NULL), error);
    build->context = build->plan ? context_open(options->context_fd, build->task, error) : NULL;
    return build->context && check_sources(build, error);
}

static bool load_base(Build *build, GError **error)
{
    if (!build->base && driver_start(engine_driver(build->engine), error))
        build->base = image_build_once(build->engine, build->recipe, build->task, error);
    if (!build->base)
        return false;
    build->latest = entry_ref(build->base);
    build->boot = *build->base->image->boot;
    build->boot.config = NULL;
    build->profile.boot = &build->boot;
    build->disk = tree_from_record(build->base->image->disk);
    build->grown = sizing_grow_disk(engine_store(build->engine), &build->disk,
                                    build->profile.disk_bytes, error);
    return build->grown != NULL;
}

/* The steps */

static Entry *run_step(Build *build, const Step *step, const Selection *selection, const char *key,
                       GError **error)
{
    if (!build->vm)
        build->vm = build_vm_open(build->engine, &build->profile, &build->disk, build->task, error);
    BuildVm *vm = build->vm;
    if (!vm || !(selection ? build_vm_copy(vm, step, selection, error)
                           : build_vm_run(vm, step, build->options, error)))
        return NULL;

    g_autoptr(Ingest) ingest = ingest_new(engine_store(build->engine));
    Tree disk;
    if (!build_vm_capture(vm, ingest, &disk, error))
        return NULL;
    g_autoptr(Entry) cached = step_cache_add(build, step, key, &disk, ingest, error);
    return cached && build_vm_rebase(vm, error) ? g_steal_pointer(&cached) : NULL;
}

static bool show_step(Build *build, unsigned index, bool cached, GError **error)
{
    const GPtrArray *steps = build->plan->steps;
    return build->options->show_step(steps->pdata[index], index + 1, steps->len, cached,
                                     build->options->data, error);
}

static bool change_disk(Build *build, unsigned index, GError **error)
{
    const Step *step = build->plan->steps->pdata[index];
    g_autoptr(Selection) selection = NULL;
    if (step->kind == STEP_COPY && !(selection = selection_new(build->context, step->words, error)))
        return false;
    g_autofree char *key = step_cache_key(&build->disk, step, selection, build->task, error);
    if (!key)
        return false;
    g_autoptr(Entry) result = build->options->no_cache ? NULL : step_cache_find(build->engine, key);
    if (!show_step(build, index, result != NULL, error))
        return false;
    if (result)
        g_clear_pointer(&build->vm, build_vm_free);
    else if (!(result = run_step(build, step, selection, key, error)))
        return false;

    build->disk = tree_from_record(result->snapshot->content->disk);
    build->added_bytes += result->snapshot->added_bytes;
    entry_unref(build->latest);
    build->latest = g_steal_pointer(&result);
    return true;
}

static bool run_steps(Build *build, GError **error)
{
    if (!show_step(build, 0, false, error) || !load_base(build, error))
        return false;
    for (unsigned i = 1; i < build->plan->steps->len; i++) {
        const Step *step = build->plan->steps->pdata[i];
        if (!(step->kind == STEP_SETTING ? show_step(build, i, false, error)
                                         : change_disk(build, i, error)))
            return fail_on_line(error, step->line);
    }
    g_clear_pointer(&build->vm, build_vm_free);
    return task_check(build->task, error);
}

static Entry *commit(Build *build, GError **error)
{
    g_autoptr(GPtrArray) labels = labels_inherit(NULL, build->plan->settings.labels);
    Record__Config config = settings_to_record(&build->plan->settings, labels);
    Record__Boot boot = build->boot;
    boot.config = &config;
    Record__Tree disk = tree_to_record(&build->disk);
    Record__Image image = RECORD__IMAGE__INIT;
    image.boot = &boot;
    image.disk = &disk;
    image.added_bytes = build->added_bytes;
    image.prestart = build->options->prestart;
    return image_commit(build->engine, &build->options->naming, &image, NULL, error);
}

Entry *engine_build_image(Engine *engine, const BuildOptions *options, Task *task, GError **error)
{
    g_auto(Build) build = {.engine = engine, .options = options, .task = task};
    return prepare(&build, error) && run_steps(&build, error) ? commit(&build, error) : NULL;
}
