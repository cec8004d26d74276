/* Images from what other tools have made. tine-assemble reads the source, which is untrusted. */
#include "engine/operations/images/image.h"
#include "snapshot/content.h"

#define CONTEXT "cannot import the image"

static Entry *commit(Engine *engine, const ImageNaming *naming, Entry *base,
                     const Record__Boot *imported, const char *directory, Task *task,
                     GError **error)
{
    g_autoptr(Ingest) ingest = ingest_new(engine_store(engine));
    g_autofree char *path = g_build_filename(directory, IMPORT_DISK, NULL);
    Tree disk;
    if (!image_store_file(ingest, path, task, &disk, error) || !task_check(task, error))
        return NULL;

    Record__Boot boot = *base->image->boot;
    boot.command_line = imported->command_line;
    boot.config = imported->config;
    Record__Tree disk_record = tree_to_record(&disk);
    Record__Image image = RECORD__IMAGE__INIT;
    image.boot = &boot;
    image.disk = &disk_record;
    image.added_bytes = ingest_added_bytes(ingest);
    return image_commit(engine, naming, &image, ingest, error);
}

static Entry *import(Engine *engine, const ImageNaming *naming, const ImportSource *source,
                     Task *task, GError **error)
{
    g_autoptr(Entry) base = image_build_once(engine, recipe_find("base"), task, error);
    g_autoptr(ScratchFolder) directory = base ? scratch_folder_new(engine, error) : NULL;
    ImageBuildOptions options;
    if (!directory || !image_prepare_appliance(engine, base, directory, &options, task, error))
        return NULL;
    Record__Boot *boot = import_run(source, &options, task, error);
    if (!boot)
        return NULL;
    Entry *image = commit(engine, naming, base, boot, directory, task, error);
    record__boot__free_unpacked(boot, NULL);
    return image;
}

static bool check_input(const ImportSource *source, bool is_whole, Task *task, GError **error)
{
    bool has_input = lseek(source->fd, 0, SEEK_END) > 0;
    if (*source->registry_reference)
        return !has_input || fail(error, TINE_ERROR_INVALID, "a pull takes no input");
    if (!has_input)
        return fail(error, TINE_ERROR_INVALID, "it is empty");
    QemuUser user;
    return qemu_user_find(&user, error) &&
           import_identify(source, is_whole, &(ImageBuildOptions){.uid = user.uid, .gid = user.gid},
                           task, error);
}

bool engine_check_image_start(const ImportSource *source, uint64_t *size_bytes, Task *task,
                              GError **error)
{
    if (*size_bytes < ASSEMBLE_HEAD_BYTES) {
        *size_bytes = ASSEMBLE_HEAD_BYTES;
        return true;
    }
    g_autoptr(GError) failure = NULL;
    bool is_known = check_input(source, false, task, &failure);
    *size_bytes = is_known ? 0 : 2 * *size_bytes;
    if (is_known || failure->code == ASSEMBLE_NEEDS_MORE)
        return true;
    g_propagate_error(error, g_steal_pointer(&failure));
    return fail_context(error, CONTEXT);
}

Entry *engine_import_image(Engine *engine, const ImageNaming *naming, const ImportSource *source,
                           Task *task, GError **error)
{
    Entry *image =
        check_input(source, true, task, error) && driver_start(engine_driver(engine), error)
            ? import(engine, naming, source, task, error)
            : NULL;
    if (!image)
        fail_context(error, CONTEXT);
    return image;
}
