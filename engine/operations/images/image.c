/* Putting images into the catalog, and sizing the VMs that are made of them. */
#include "engine/operations/images/image.h"

#include <fcntl.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/records.h"
#include "engine/core/draft.h"
#include "engine/host/memory.h"
#include "engine/operations/images/accelerator.h"
#include "images/build.h"
#include "images/formats/initramfs.h"
#include "snapshot/label.h"
#include "snapshot/name.h"
#include "snapshot/profile.h"

/* Files */

bool image_store_file(Ingest *ingest, const char *path, Task *task, Tree *out, GError **error)
{
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot open %s", path);
    return tree_import(ingest, fd, task, "Storing the image", out, error);
}

bool image_export_file(Engine *engine, const Record__Tree *record, const char *directory,
                       const char *name, Task *task, GError **error)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    auto_fd int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(error, "cannot make %s", path);
    Tree tree = tree_from_record(record);
    return tree_export(engine_store(engine), &tree, fd, task, "Preparing the disks", error);
}

bool image_prepare_appliance(Engine *engine, Entry *base, const char *folder,
                             ImageBuildOptions *options, Task *task, GError **error)
{
    const QemuUser *user = &driver_runtime(engine_driver(engine))->user;
    bool kvm = accelerator_verdict(engine, NULL) == KVM_WORKS;
    *options = (ImageBuildOptions){folder, kvm, user->uid, user->gid};
    return image_export_file(engine, base->image->disk, folder, ASSEMBLE_BASE_DISK, task, error) &&
           image_export_file(engine, base->image->boot->kernel, folder, ASSEMBLE_KERNEL, NULL,
                             error);
}

/* Built-in images */

static Entry *store_image(Engine *engine, char *name, const ImageFiles *files, Task *task,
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
    Record__Image image = RECORD__IMAGE__INIT;
    image.boot = &boot;
    image.disk = &trees[0];
    image.added_bytes = ingest_added_bytes(ingest);

    g_autofree char *id = id_generate();
    Record__Entry entry = entry_draft(id, name, NULL);
    entry.kind_case = RECORD__ENTRY__KIND_IMAGE;
    entry.image = &image;
    return catalog_commit_one(engine_catalog(engine), &entry, ingest, error);
}

static Entry *build(Engine *engine, const Recipe *recipe, Task *task, GError **error)
{
    g_autoptr(NameReservation) reserved =
        catalog_reserve_name(engine_catalog(engine), KIND_IMAGE, recipe->name, NULL, error);
    g_autoptr(ScratchFolder) folder = reserved ? scratch_folder_new(engine, error) : NULL;
    if (!folder)
        return NULL;

    const QemuUser *user = &driver_runtime(engine_driver(engine))->user;
    bool kvm = engine_accelerator(engine) == RECORD__ACCELERATOR__ACCELERATOR_KVM;
    ImageBuildOptions options = {folder, kvm, user->uid, user->gid};
    g_autoptr(ImageFiles) files = image_build(recipe, &options, task, error);
    return files ? store_image(engine, name_reservation_get(reserved, 0), files, task, error)
                 : NULL;
}

Entry *image_build_once(Engine *engine, const Recipe *recipe, Task *task, GError **error)
{
    g_autofree char *reference = g_strconcat("image/", recipe->name, NULL);
    task_report(task, "Preparing the image", 0, 0);
    g_autoptr(Lock) lock =
        lock_take(engine_locks(engine), (LockKey){LOCK_IMAGE_BUILD, recipe->name}, task, error);
    if (!lock)
        return NULL;
    Entry *image = catalog_resolve(engine_catalog(engine), reference, KIND_IMAGE, NULL)
                       ?: build(engine, recipe, task, error);
    if (!image)
        fail_context(error, "cannot build the image '%s'", recipe->name);
    return image;
}

/* Users' images */

bool image_check_naming(const ImageNaming *naming, GError **error)
{
    const char *name = text_or_null(naming->name);
    if (name && recipe_find(name))
        return fail(error, TINE_ERROR_INVALID,
                    "'%s' is the name of a built-in image; choose another", name);
    return (!name || name_check(name, error)) && labels_check(naming->labels, error);
}

static bool has_same_content(Entry *old, const Record__Entry *draft)
{
    Record__Image image = *draft->image;
    image.added_bytes = old->image->added_bytes;
    Record__Entry entry = *draft;
    entry.id = old->id;
    entry.created_unix_us = old->created_unix_us;
    entry.image = &image;
    g_autoptr(GBytes) old_bytes = entry_serialize(old);
    g_autoptr(GBytes) new_bytes = entry_serialize(&entry);
    return g_bytes_equal(old_bytes, new_bytes);
}

Entry *image_commit(Engine *engine, const ImageNaming *naming, const Record__Image *image,
                    Ingest *ingest, GError **error)
{
    if (!fault_check("image.commit", error))
        return NULL;
    const char *name = text_or_null(naming->name);
    g_autoptr(NameReservation) generated =
        name ? NULL : catalog_reserve_name(engine_catalog(engine), KIND_IMAGE, NULL, "image", NULL);
    g_autofree char *id = id_generate();
    g_autoptr(GPtrArray) labels = labels_inherit(NULL, naming->labels);
    Record__Entry draft =
        entry_draft(id, (char *)name ?: name_reservation_get(generated, 0), labels);
    draft.kind_case = RECORD__ENTRY__KIND_IMAGE;
    draft.image = (Record__Image *)image;

    g_autoptr(Entry) old = catalog_resolve(engine_catalog(engine), draft.name, KIND_IMAGE, NULL);
    bool unchanged = old && has_same_content(old, &draft);
    return catalog_commit_image(engine_catalog(engine), unchanged ? old : &draft, ingest, error);
}

/* Sizes */

#define DEFAULT_MEMORY_BYTES (UINT64_C(1) << 30)

Record__Profile sizing_default(uint64_t disk_bytes)
{
    Record__Profile profile = RECORD__PROFILE__INIT;
    profile.memory_bytes = DEFAULT_MEMORY_BYTES;
    profile.cpus = 1;
    profile.disk_bytes = disk_bytes;
    return profile;
}

bool sizing_apply(Record__Profile *profile, uint64_t memory_bytes, uint32_t cpus,
                  uint64_t disk_bytes, GError **error)
{
    uint64_t own_disk_bytes = profile->disk_bytes;
    profile->memory_bytes = memory_bytes ?: profile->memory_bytes;
    profile->cpus = cpus ?: profile->cpus;
    profile->disk_bytes = disk_bytes ?: own_disk_bytes;
    if (!profile_check_sizes(profile->memory_bytes, profile->cpus, profile->disk_bytes, error) ||
        !host_memory_check_size(profile->memory_bytes, error))
        return false;
    if (profile->disk_bytes >= own_disk_bytes)
        return true;
    g_autofree char *size = size_describe(own_disk_bytes);
    return fail(error, TINE_ERROR_INVALID, "its disk has %s, and a disk can only grow", size);
}

Pin *sizing_grow_disk(Store *store, Tree *disk, uint64_t size_bytes, GError **error)
{
    g_autoptr(Ingest) ingest = ingest_new(store);
    if (disk->size_bytes != size_bytes && (!tree_grow(ingest, disk, size_bytes, disk, error) ||
                                           !records_commit(store, NULL, ingest, error)))
        return NULL;
    return pin_new(store, disk, 1);
}
