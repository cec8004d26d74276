#include "cow-store/base/text.h"
#include "engine/core/scratch.h"
#include "engine/operations/compare/compare.h"
#include "engine/operations/compare/offline.h"
#include "snapshot/name.h"

typedef struct {
    const Scene *scene;
    const ExtractOptions *options;
    TreePartFunc take;
    void *data;
} Delivery;

/* Delivers the content from `*done` to `end`, and moves `*done` there. */
static bool deliver_data(const Delivery *delivery, const ListedFile *file, uint64_t *done,
                         uint64_t end, GError **error)
{
    g_autofree uint8_t *chunk = g_malloc(LINK_CHUNK_BYTES);
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_DATA;
    for (; *done < end; *done += part.data.len) {
        part.data = (ProtobufCBinaryData){MIN(end - *done, LINK_CHUNK_BYTES), chunk};
        if (!scene_read(delivery->scene, file, chunk, part.data.len, *done, error) ||
            !delivery->take(&part, delivery->data, error))
            return false;
    }
    return true;
}

/* The same, where that is a hole. */
static bool deliver_hole(const Delivery *delivery, uint64_t *done, uint64_t end, GError **error)
{
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_HOLE_BYTES;
    part.hole_bytes = end - *done;
    *done = end;
    return part.hole_bytes == 0 || delivery->take(&part, delivery->data, error);
}

static bool deliver_content(const Delivery *delivery, const ListedFile *file, GError **error)
{
    uint64_t done = 0;
    if (!delivery->options->holes || file->data)
        return deliver_data(delivery, file, &done, file->size_bytes, error);
    for (size_t i = 0; file->extents && i < file->extents->len; i++) {
        const FileExtent *extent = &g_array_index(file->extents, FileExtent, i);
        if (!deliver_hole(delivery, &done, extent->offset, error) ||
            !deliver_data(delivery, file, &done, extent->offset + extent->size_bytes, error))
            return false;
    }
    return deliver_hole(delivery, &done, file->size_bytes, error);
}

static bool deliver_attributes(const Delivery *delivery, const ListedFile *file, GError **error)
{
    Agent__ExtendedAttribute attribute = AGENT__EXTENDED_ATTRIBUTE__INIT;
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ATTRIBUTE;
    part.attribute = &attribute;
    for (size_t i = 0; file->attributes && i < file->attributes->len; i++) {
        const ListedAttribute *listed = file->attributes->pdata[i];
        attribute.name = bytes_of_text(listed->name);
        attribute.value.data = (uint8_t *)g_bytes_get_data(listed->value, &attribute.value.len);
        if (!delivery->take(&part, delivery->data, error))
            return false;
    }
    return true;
}

static bool deliver_file(const Delivery *delivery, const ListedFile *file, const char *name,
                         GError **error)
{
    Agent__FileInfo info = listed_file_describe(file, name);
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ENTRY;
    part.entry = &info;
    return delivery->take(&part, delivery->data, error) &&
           (file->type != AGENT__FILE_TYPE__FILE_TYPE_FILE ||
            deliver_content(delivery, file, error)) &&
           (!delivery->options->attributes || deliver_attributes(delivery, file, error));
}

static bool extract_offline(Engine *engine, Entry *moment, const ExtractOptions *options,
                            TreePartFunc take, void *data, Task *task, GError **error)
{
    g_autofree char *top = path_make_plain(options->path);
    bool follow = options->follow || g_str_has_suffix(options->path, "/") ||
                  g_str_has_suffix(options->path, "/.");
    g_autoptr(Scene) scene = NULL;
    if (!offline_survey(engine, &moment, 1, (const char *[]){top, NULL}, follow, &scene, task,
                        error))
        return false;
    const GPtrArray *files = scene->listing->files;
    if (files->len == 0) {
        g_autofree char *quoted = name_quote(top);
        return fail(error, TINE_ERROR_NOT_FOUND, "its disk has no %s; unsynced writes are not seen",
                    quoted);
    }
    for (size_t i = 0; i < files->len; i++) {
        const ListedFile *file = files->pdata[i];
        const char *name = path_below(file->path, top);
        if (name && !deliver_file(&(Delivery){scene, options, take, data}, file, name, error))
            return false;
    }
    return true;
}

static bool extract_live(Engine *engine, Entry *moment, const ExtractOptions *options,
                         TreePartFunc take, void *data, Task *task, GError **error)
{
    Agent__DownloadRequest download = AGENT__DOWNLOAD_REQUEST__INIT;
    download.path = bytes_of_text(options->path);
    download.follow = options->follow;
    download.holes = options->holes;
    download.attributes = options->attributes;
    return lookout_download(engine, moment, &download, take, data, task, error);
}

bool engine_extract(Engine *engine, const ExtractOptions *options, TreePartFunc take, void *data,
                    Task *task, GError **error)
{
    g_autoptr(Entry) source =
        catalog_resolve(engine_catalog(engine), options->source, KIND_VM | KIND_SNAPSHOT, error);
    if (!source)
        return false;
    g_autoptr(Entry) moment = scratch_snapshot_take(engine, source, task, error);
    return (moment && (options->disk_only ? extract_offline : extract_live)(
                          engine, moment, options, take, data, task, error)) ||
           fail_context(error, "cannot read from '%s'", source->name);
}
