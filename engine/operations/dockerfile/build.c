/* All that can be refused is, before the first step: the plan is made, and every COPY's sources are
 * found. Then each step either is cached or runs in the workshop, which boots only when one must.
 */
#include "engine/operations/dockerfile/build.h"

#include "engine/operations/dockerfile/cache.h"
#include "engine/operations/dockerfile/config.h"
#include "engine/operations/dockerfile/workshop.h"
#include "engine/operations/images/image.h"
#include "engine/operations/images/sizing.h"
#include "engine/operations/network/policy.h"
#include "images/dockerfile/lines.h"
#include "snapshot/label.h"
#include "snapshot/name.h"

typedef struct {
    Engine *engine;
    const BuildOrder *order;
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
    Workshop *workshop; /* if there is one, it is on `disk` */
} Build;

static void build_clear(Build *build)
{
    g_clear_pointer(&build->workshop, workshop_free);
    g_clear_pointer(&build->grown, pin_free);
    g_clear_pointer(&build->latest, entry_unref);
    g_clear_pointer(&build->context, context_free);
    g_clear_pointer(&build->plan, plan_free);
    g_clear_pointer(&build->base, entry_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Build, build_clear)

/* Preparing */

static bool find_base(Build *build, GError **error)
{
    unsigned line;
    const char *reference = dockerfile_base(build->order->dockerfile, &line);
    build->base = catalog_resolve(engine_catalog(build->engine), reference, KIND_IMAGE, NULL);
    if (!build->base && (reference_take_kind(&reference) & KIND_IMAGE))
        build->recipe = recipe_find(reference);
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
    const BuildOrder *order = build->order;
    if (!policy_check_added(build->engine, &order->policy, error) || !find_base(build, error))
        return false;
    Entry *base = build->base;
    build->profile =
        sizing_default(base ? base->image->disk->size_bytes : build->recipe->disk_bytes);
    if (!sizing_apply(&build->profile, order->memory_bytes, order->cpus, order->disk_bytes, error))
        return false;
    build->plan =
        dockerfile_plan(order->dockerfile,
                        image_settings_from_record(base ? base->image->boot->config : NULL), error);
    build->context = build->plan ? context_open(order->context_fd, build->task, error) : NULL;
    return build->context && check_sources(build, error);
}

static bool take_base(Build *build, GError **error)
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

static Entry *perform(Build *build, const Step *step, const Selection *selection, const char *key,
                      GError **error)
{
    if (!build->workshop)
        build->workshop =
            workshop_open(build->engine, &build->profile, &build->disk, build->task, error);
    Workshop *workshop = build->workshop;
    if (!workshop || !(selection ? workshop_copy(workshop, step, selection, error)
                                 : workshop_run(workshop, step, build->order, error)))
        return NULL;

    g_autoptr(Ingest) ingest = ingest_new(engine_store(build->engine));
    StepResult result = {
        .key = key,
        .step = step,
        .image_name = text_or_null(build->order->naming.name),
        .previous = build->latest,
        .profile = &build->profile,
        .ingest = ingest,
    };
    if (!workshop_capture(workshop, ingest, &result.disk, error))
        return NULL;
    g_autoptr(Entry) cached = step_cache_add(build->engine, &result, error);
    return cached && workshop_rebase(workshop, error) ? g_steal_pointer(&cached) : NULL;
}

static bool announce(Build *build, unsigned index, bool cached, GError **error)
{
    const GPtrArray *steps = build->plan->steps;
    return build->order->show_step(steps->pdata[index], index + 1, steps->len, cached,
                                   build->order->data, error);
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
    g_autoptr(Entry) result = build->order->no_cache ? NULL : step_cache_find(build->engine, key);
    if (!announce(build, index, result != NULL, error))
        return false;
    if (result)
        g_clear_pointer(&build->workshop, workshop_free);
    else if (!(result = perform(build, step, selection, key, error)))
        return false;

    build->disk = tree_from_record(result->snapshot->content->disk);
    build->added_bytes += result->snapshot->added_bytes;
    entry_unref(build->latest);
    build->latest = g_steal_pointer(&result);
    return true;
}

static bool take_steps(Build *build, GError **error)
{
    if (!announce(build, 0, false, error) || !take_base(build, error))
        return false;
    for (unsigned i = 1; i < build->plan->steps->len; i++) {
        const Step *step = build->plan->steps->pdata[i];
        if (!(step->kind == STEP_SETTING ? announce(build, i, false, error)
                                         : change_disk(build, i, error)))
            return fail_on_line(error, step->line);
    }
    g_clear_pointer(&build->workshop, workshop_free);
    return task_check(build->task, error);
}

static Entry *commit(Build *build, GError **error)
{
    g_autoptr(GPtrArray) labels = labels_inherit(NULL, build->plan->settings.labels);
    Record__Config config = image_settings_to_record(&build->plan->settings, labels);
    Record__Boot boot = build->boot;
    boot.config = &config;
    Record__Tree disk = tree_to_record(&build->disk);
    Record__Image image = RECORD__IMAGE__INIT;
    image.boot = &boot;
    image.disk = &disk;
    image.added_bytes = build->added_bytes;
    image.prestart = build->order->prestart;
    return image_commit(build->engine, &build->order->naming, &image, NULL, error);
}

Entry *engine_build_image(Engine *engine, const BuildOrder *order, Task *task, GError **error)
{
    g_auto(Build) build = {.engine = engine, .order = order, .task = task};
    return prepare(&build, error) && take_steps(&build, error) ? commit(&build, error) : NULL;
}
