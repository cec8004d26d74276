/* A built-in image is built when it is first wanted, again when an upgrade has changed its recipe,
 * and on request. The name then moves to the new image, and what was made of the old one stays. */
#include "engine/operations/images/image.h"
#include "images/build.h"
#include "images/formats/initramfs.h"
#include "snapshot/name.h"

static Entry *store_image(Engine *engine, const Recipe *recipe, const ImageFiles *files, Task *task,
                          GError **error)
{
    g_autoptr(Ingest) ingest = ingest_new(engine_store(engine));
    Tree disk, kernel, modules;
    if (!image_store_file(ingest, files->disk, task, &disk, error) ||
        !image_store_file(ingest, files->kernel, NULL, &kernel, error) ||
        !image_store_file(ingest, files->modules, NULL, &modules, error))
        return NULL;

    Record__Tree trees[] = {tree_to_record(&disk), tree_to_record(&kernel),
                            tree_to_record(&modules)};
    Record__Boot boot = RECORD__BOOT__INIT;
    boot.kernel = &trees[1];
    boot.initramfs = &trees[2];
    boot.command_line = IMAGE_KERNEL_COMMAND_LINE;
    g_autofree char *hash = recipe_hash(recipe);
    Record__Image image = RECORD__IMAGE__INIT;
    image.boot = &boot;
    image.disk = &trees[0];
    image.added_bytes = ingest_added_bytes(ingest);
    image.recipe_hash = hash;
    return image_commit(engine, &(ImageNaming){.name = recipe->name}, &image, ingest, error);
}

/* Bundles that were exported with this image as their base need it, and its user has not asked for
 * it to go. */
static bool keep_under_other_name(Engine *engine, Entry *old, GError **error)
{
    g_autofree char *name = g_strdup_printf("%s-%.6s", old->name, old->id);
    g_autoptr(Entry) kept =
        image_commit(engine, &(ImageNaming){.name = name}, old->image, NULL, error);
    return kept != NULL;
}

/* The caller holds the recipe's lock. `kept` is an image to keep if the build succeeds, or NULL. */
static Entry *build(Engine *engine, const Recipe *recipe, Entry *kept, Task *task, GError **error)
{
    g_autoptr(ScratchFolder) folder = scratch_folder_new(engine, error);
    if (!folder)
        return NULL;
    const QemuUser *user = &driver_runtime(engine_driver(engine))->user;
    bool kvm = engine_accelerator(engine) == RECORD__ACCELERATOR__ACCELERATOR_KVM;
    const ImageBuildOptions options = {folder, kvm, user->uid, user->gid,
                                       home_settings(engine_home(engine))->debian_mirror};
    g_autoptr(ImageFiles) files = image_build(recipe, &options, task, error);
    if (!files || (kept && !keep_under_other_name(engine, kept, error)))
        return NULL;
    Entry *image = store_image(engine, recipe, files, task, error);
    if (!image)
        fail_context(error, "cannot store the image '%s'", recipe->name);
    return image;
}

static Lock *lock_recipe(Engine *engine, const Recipe *recipe, Task *task, GError **error)
{
    task_report(task, "Preparing the image", 0, 0);
    return lock_take(engine_locks(engine), (LockKey){LOCK_IMAGE_BUILD, recipe->name}, task, error);
}

static Entry *find_image(Engine *engine, const Recipe *recipe)
{
    g_autofree char *reference = g_strconcat("image/", recipe->name, NULL);
    return catalog_resolve(engine_catalog(engine), reference, KIND_IMAGE, NULL);
}

/* One that came from a bundle was put there by its user, and stays. */
bool image_is_outdated(Entry *image)
{
    const Recipe *recipe = recipe_find(image->name);
    g_autofree char *hash = recipe ? recipe_hash(recipe) : NULL;
    return recipe && !image->evidence && !g_str_equal(image->image->recipe_hash, hash);
}

const Recipe *image_find_recipe(const char *reference, Entry *found)
{
    if (!(reference_take_kind(&reference) & KIND_IMAGE) ||
        (found && (entry_kind(found) != KIND_IMAGE || !image_is_outdated(found))))
        return NULL;
    return recipe_find(reference);
}

static bool image_is_usable(Engine *engine, Entry *image)
{
    g_autofree char *failure = image ? engine_get_rebuild_failure(engine, image->id) : NULL;
    return image && (failure || !image_is_outdated(image));
}

Entry *image_build_once(Engine *engine, const Recipe *recipe, Task *task, GError **error)
{
    g_autoptr(Entry) image = find_image(engine, recipe);
    if (image_is_usable(engine, image))
        return g_steal_pointer(&image);
    g_autoptr(Lock) lock = lock_recipe(engine, recipe, task, error);
    if (!lock)
        return NULL;
    g_autoptr(Entry) old = find_image(engine, recipe);
    if (image_is_usable(engine, old))
        return g_steal_pointer(&old);
    if (!old)
        return build(engine, recipe, NULL, task, error);

    /* A host that cannot reach a mirror must still be able to make VMs. */
    g_autoptr(GError) failure = NULL;
    Entry *built = build(engine, recipe, old, task, &failure);
    if (built || !task_check(task, error))
        return built;
    g_message("the outdated image stays in use: %s", failure->message);
    task_report(task, "The new image cannot be built, so the old one is used; see 'tine doctor'", 0,
                0);
    engine_set_rebuild_failure(engine, old->id, failure->message);
    return g_steal_pointer(&old);
}

Entry *engine_update_image(Engine *engine, const char *reference, Task *task, GError **error)
{
    const Recipe *recipe = image_find_recipe(reference, NULL);
    if (!recipe) {
        g_autofree char *quoted = name_quote(reference);
        fail(error, TINE_ERROR_INVALID,
             "%s is not a built-in image, such as base; build or import it again under its name",
             quoted);
        return NULL;
    }
    if (!driver_start(engine_driver(engine), error))
        return NULL;
    g_autoptr(Lock) lock = lock_recipe(engine, recipe, task, error);
    return lock ? build(engine, recipe, NULL, task, error) : NULL;
}
