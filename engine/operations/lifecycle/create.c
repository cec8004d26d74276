#include "engine/core/core.h"
#include "engine/operations/images/accelerator.h"
#include "engine/operations/images/image.h"
#include "engine/operations/lifecycle/schedule.h"
#include "engine/operations/lifecycle/start-batch.h"
#include "engine/operations/lifecycle/steps.h"
#include "engine/operations/network/policy.h"
#include "snapshot/label.h"
#include "snapshot/name.h"
#include "snapshot/profile.h"

#define DEFAULT_IMAGE "image/base"

/* Where a VM comes from: an entry, or a built-in image that is missing or outdated. */
typedef struct {
    Entry *entry;
    const Recipe *recipe;
    Pin *grown; /* on its disk, at the size that was asked for */
} Source;

static void source_clear(Source *source)
{
    g_clear_pointer(&source->entry, entry_unref);
    g_clear_pointer(&source->grown, pin_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Source, source_clear)

static bool source_find(Engine *engine, const char *reference, Source *source, GError **error)
{
    g_autoptr(GError) cause = NULL;
    source->entry =
        catalog_resolve(engine_catalog(engine), reference, KIND_SNAPSHOT | KIND_IMAGE, &cause);
    if (source->entry || g_error_matches(cause, TINE_ERROR, TINE_ERROR_NOT_FOUND))
        source->recipe = image_find_recipe(reference, source->entry);
    if (source->recipe)
        g_clear_pointer(&source->entry, entry_unref);
    if (source->entry || source->recipe)
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

static const Record__Snapshot *source_snapshot(const Source *source)
{
    bool is_snapshot = source->entry && entry_kind(source->entry) == KIND_SNAPSHOT;
    return is_snapshot ? source->entry->snapshot : NULL;
}

/* What the VM gets if nothing else is asked for. */
static Record__Profile source_profile(const Source *source)
{
    if (source_snapshot(source))
        return *source_snapshot(source)->profile;
    return sizing_default(source->entry ? source->entry->image->disk->size_bytes
                                        : source->recipe->disk_bytes);
}

/* Applies the options to the source's profile. Refuses before any work what cannot be done. */
static bool choose_profile(const Source *source, const CreateOptions *options,
                           Record__Profile *profile, GError **error)
{
    const Record__Profile own = source_profile(source);
    *profile = own;
    profile->accelerator = options->accelerator ?: own.accelerator;
    profile->nested |= options->nested;
    if (!sizing_apply(profile, options->memory_bytes, options->cpus, options->disk_bytes, error))
        return false;
    if (text_or_null(options->cpu_model)) {
        profile->cpu_model = (char *)options->cpu_model;
        profile->keeps_cpu_model = true;
    }

    const Record__Snapshot *snapshot = source_snapshot(source);
    if (snapshot && snapshot->content->memory && !options->cold &&
        (profile->memory_bytes != own.memory_bytes || profile->cpus != own.cpus ||
         profile->disk_bytes != own.disk_bytes || profile->accelerator != own.accelerator ||
         profile->nested != own.nested ||
         g_ascii_strcasecmp(profile->cpu_model, own.cpu_model) != 0))
        return fail(error, TINE_ERROR_INVALID,
                    "a snapshot's memory starts only with the same sizes, accelerator and CPU; add "
                    "--cold to boot its disk with others");
    return true;
}

/* Until the accelerator is chosen, this goes by TCG, which has every model. */
static bool check_cpu_model(Engine *engine, Record__Accelerator accelerator, const char *name,
                            GError **error)
{
    if (!text_or_null(name))
        return true;
    return qemu_capabilities_find_cpu_model(driver_capabilities(engine_driver(engine)), accelerator,
                                            name, error) != NULL;
}

/* Fills in what the VM starts from. For an image, that is the snapshot of its one boot, which then
 * becomes the source. */
static bool choose_content(Engine *engine, Source *source, const CreateOptions *options,
                           Record__Profile *profile, Content *content, Task *task, GError **error)
{
    const Record__Snapshot *snapshot = source_snapshot(source);
    if (snapshot) {
        *content = content_from_record(snapshot->content);
        if (content_has_memory(content) && !options->cold) {
            profile->cpu_model = snapshot->profile->cpu_model; /* in QEMU's spelling */
            return true;
        }
    } else {
        content->disk = tree_from_record(source->entry->image->disk);
        profile->boot = source->entry->image->boot;
    }

    *content = (Content){.disk = content->disk};
    source->grown =
        sizing_grow_disk(engine_store(engine), &content->disk, profile->disk_bytes, error);
    if (!source->grown)
        return false;
    if ((!snapshot || options->accelerator) &&
        !accelerator_choose(engine, profile, &content->disk, task, error))
        return false;
    if (!check_cpu_model(engine, profile->accelerator, options->cpu_model, error))
        return false;
    if (snapshot || options->cold || !profile_check_savable(profile, NULL))
        return true;

    Entry *booted = image_boot_once(engine, source->entry, profile, &content->disk, task, error);
    if (!booted)
        return false;
    source_clear(source);
    source->entry = booted;
    *profile = *booted->snapshot->profile;
    *content = content_from_record(booted->snapshot->content);
    return true;
}

static Entry *create(Engine *engine, const char *reference, const CreateOptions *options,
                     Task *task, GError **error)
{
    g_auto(Source) source = {0};
    Record__Profile profile;
    g_autoptr(Lock) name_lock = NULL;
    if (!labels_check(options->labels, error) || !schedule_check(&options->schedule.own, error) ||
        !policy_check_added(engine, &options->policy.added, error) ||
        !engine_lock_name(engine, LOCK_VM_NAME, options->name, &name_lock, task, error) ||
        !source_find(engine, reference, &source, error) ||
        !choose_profile(&source, options, &profile, error))
        return NULL;
    g_autoptr(NameReservation) name = catalog_reserve_name(
        engine_catalog(engine), KIND_VM, text_or_null(options->name), "vm", error);
    g_autoptr(VmReservation) reservation = name ? engine_reserve_new_vms(engine, 1, error) : NULL;
    if (!reservation || !driver_start(engine_driver(engine), error) ||
        !accelerator_check(engine, options->accelerator, error) ||
        !check_cpu_model(engine, options->accelerator, options->cpu_model, error))
        return NULL;
    if (!source.entry)
        source.entry = image_build_once(engine, source.recipe, task, error);

    Content content = {0};
    if (!source.entry || !choose_content(engine, &source, options, &profile, &content, task, error))
        return NULL;
    const StartSpec spec = {
        .names = name,
        .count = 1,
        .labels = options->labels,
        .policy = &options->policy,
        .schedule = &options->schedule,
        .leased = options->leased,
        .action = "created",
        .event = "create",
    };
    g_autoptr(GPtrArray) vms =
        start_batch_run(engine, &spec, source.entry, &profile, &content, task, error);
    return vms ? entry_ref(vms->pdata[0]) : NULL;
}

Entry *create_find_origin(Engine *engine, const char *reference, Task *task, GError **error)
{
    const CreateOptions options = {0};
    g_auto(Source) source = {0};
    Record__Profile profile;
    if (!source_find(engine, reference, &source, error) ||
        !choose_profile(&source, &options, &profile, error) ||
        !driver_start(engine_driver(engine), error))
        return NULL;
    if (!source.entry)
        source.entry = image_build_once(engine, source.recipe, task, error);
    return source.entry &&
                   choose_content(engine, &source, &options, &profile, &(Content){0}, task, error)
               ? g_steal_pointer(&source.entry)
               : NULL;
}

Entry *engine_create(Engine *engine, const CreateOptions *options, Task *task, GError **error)
{
    const char *reference = text_or_null(options->source) ?: DEFAULT_IMAGE;
    Entry *vm = create(engine, reference, options, task, error);
    if (!vm)
        fail_context(error, "cannot create a VM");
    return vm;
}
