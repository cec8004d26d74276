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
    *options = (ImageBuildOptions){folder, kvm, .uid = user->uid, .gid = user->gid};
    return image_export_file(engine, base->image->disk, folder, ASSEMBLE_BASE_DISK, task, error) &&
           image_export_file(engine, base->image->boot->kernel, folder, ASSEMBLE_KERNEL, NULL,
                             error);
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
