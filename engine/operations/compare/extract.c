/* Copies a file or a folder out of a snapshot. With `disk_only` there is no agent to ask, so the
 * messages of its Download are made here, from a scan. */
#include "cow-store/base/text.h"
#include "engine/core/scratch.h"
#include "engine/operations/compare/scan.h"
#include "snapshot/name.h"

typedef struct {
    const ScanResult *scan;
    const ExtractOptions *options;
    TreePartFunc take;
    void *data;
} Extraction;

/* Sends the content from `*done` to `end`, and moves `*done` there. */
static bool send_data(const Extraction *extraction, const ListedFile *file, uint64_t *done,
                      uint64_t end, GError **error)
{
    g_autofree uint8_t *chunk = g_malloc(LINK_CHUNK_BYTES);
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_DATA;
    for (; *done < end; *done += part.data.len) {
        part.data = (ProtobufCBinaryData){MIN(end - *done, LINK_CHUNK_BYTES), chunk};
        if (!scan_result_read(extraction->scan, file, chunk, part.data.len, *done, error) ||
            !extraction->take(&part, extraction->data, error))
            return false;
    }
    return true;
}

/* The same, where that is a hole. */
static bool send_hole(const Extraction *extraction, uint64_t *done, uint64_t end, GError **error)
{
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_HOLE_BYTES;
    part.hole_bytes = end - *done;
    *done = end;
    return part.hole_bytes == 0 || extraction->take(&part, extraction->data, error);
}

static bool send_content(const Extraction *extraction, const ListedFile *file, GError **error)
{
    uint64_t done = 0;
    if (!extraction->options->holes || file->data)
        return send_data(extraction, file, &done, file->size_bytes, error);
    for (size_t i = 0; file->extents && i < file->extents->len; i++) {
        const FileExtent *extent = &g_array_index(file->extents, FileExtent, i);
        if (!send_hole(extraction, &done, extent->offset, error) ||
            !send_data(extraction, file, &done, extent->offset + extent->size_bytes, error))
            return false;
    }
    return send_hole(extraction, &done, file->size_bytes, error);
}

static bool send_attributes(const Extraction *extraction, const ListedFile *file, GError **error)
{
    Agent__ExtendedAttribute attribute = AGENT__EXTENDED_ATTRIBUTE__INIT;
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ATTRIBUTE;
    part.attribute = &attribute;
    for (size_t i = 0; file->attributes && i < file->attributes->len; i++) {
        const ListedAttribute *listed = file->attributes->pdata[i];
        attribute.name = bytes_of_text(listed->name);
        attribute.value.data = (uint8_t *)g_bytes_get_data(listed->value, &attribute.value.len);
        if (!extraction->take(&part, extraction->data, error))
            return false;
    }
    return true;
}

static bool send_file(const Extraction *extraction, const ListedFile *file, const char *name,
                      GError **error)
{
    Agent__FileInfo info = listed_file_describe(file, name);
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ENTRY;
    part.entry = &info;
    return extraction->take(&part, extraction->data, error) &&
           (file->type != AGENT__FILE_TYPE__FILE_TYPE_FILE ||
            send_content(extraction, file, error)) &&
           (!extraction->options->attributes || send_attributes(extraction, file, error));
}

static bool extract_offline(Engine *engine, Entry *snapshot, const ExtractOptions *options,
                            TreePartFunc take, void *data, Task *task, GError **error)
{
    g_autofree char *top = path_make_plain(options->path);
    bool follow = options->follow || g_str_has_suffix(options->path, "/") ||
                  g_str_has_suffix(options->path, "/.");
    g_autoptr(ScanResult) scan = NULL;
    if (!offline_scan(engine, &snapshot, 1, (const char *[]){top, NULL}, follow, &scan, task,
                      error))
        return false;
    const GPtrArray *files = scan->listing->files;
    if (files->len == 0) {
        g_autofree char *quoted = name_quote(top);
        return fail(error, TINE_ERROR_NOT_FOUND, "its disk has no %s; unsynced writes are not seen",
                    quoted);
    }
    for (size_t i = 0; i < files->len; i++) {
        const ListedFile *file = files->pdata[i];
        const char *name = path_below(file->path, top);
        if (name && !send_file(&(Extraction){scan, options, take, data}, file, name, error))
            return false;
    }
    return true;
}

static bool extract_live(Engine *engine, Entry *snapshot, const ExtractOptions *options,
                         TreePartFunc take, void *data, Task *task, GError **error)
{
    Agent__DownloadRequest download = AGENT__DOWNLOAD_REQUEST__INIT;
    download.path = bytes_of_text(options->path);
    download.follow = options->follow;
    download.holes = options->holes;
    download.attributes = options->attributes;
    return inspection_vm_download(engine, snapshot, &download, take, data, task, error);
}

bool engine_extract(Engine *engine, const ExtractOptions *options, TreePartFunc take, void *data,
                    Task *task, GError **error)
{
    g_autoptr(Entry) source =
        catalog_resolve(engine_catalog(engine), options->source, KIND_VM | KIND_SNAPSHOT, error);
    if (!source)
        return false;
    g_autoptr(Entry) snapshot = scratch_snapshot_take(engine, source, task, error);
    return (snapshot && (options->disk_only ? extract_offline : extract_live)(
                            engine, snapshot, options, take, data, task, error)) ||
           fail_context(error, "cannot read from '%s'", source->name);
}
