/* Diff, Patch and Extract. The agent's FileInfo and TreePart are encoded as their namesakes are. */
#include "engine/operations/compare/compare.h"

#include "cow-store/base/text.h"
#include "grpc-api/server/branches/methods.h"

enum {
    PATCH_PART_BYTES = 256 * 1024
};

static char *path_from_api(ProtobufCBinaryData path, GError **error)
{
    if (path.len == 0 || memchr(path.data, '\0', path.len)) {
        fail(error, TINE_ERROR_INVALID, "a path is empty, or has a NUL");
        return NULL;
    }
    return g_strndup((const char *)path.data, path.len);
}

static Comparison *compare(Engine *engine, const Tine__V1__DiffRequest *request, bool drops_ignored,
                           Task *task, GError **error)
{
    g_auto(GStrv) paths = g_new0(char *, request->n_paths + 1);
    for (size_t i = 0; i < request->n_paths; i++) {
        paths[i] = path_from_api(request->paths[i], error);
        if (!paths[i])
            return NULL;
    }
    const CompareOptions options = {request->before, request->after, (const char *const *)paths,
                                    request->disk_only, drops_ignored};
    return engine_compare(engine, &options, task, error);
}

static Tine__V1__Change change_to_api(const Change *change)
{
    if (!change->before)
        return TINE__V1__CHANGE__CHANGE_ADDED;
    return change->after ? TINE__V1__CHANGE__CHANGE_CHANGED : TINE__V1__CHANGE__CHANGE_REMOVED;
}

/* The messages are in the same block as the array, and borrow their names. Free with g_free(). */
static Tine__V1__AttributeDifference **attributes_to_api(const Change *file, size_t *count)
{
    g_autoptr(GArray) changes = attributes_compare(file->before, file->after);
    *count = changes->len;
    Tine__V1__AttributeDifference **pointers =
        g_malloc_n(*count + 1, sizeof(void *) + sizeof **pointers);
    for (size_t i = 0; i < *count; i++) {
        const Change *change = &g_array_index(changes, Change, i);
        const ListedAttribute *attribute = change->after ?: change->before;
        pointers[i] = (Tine__V1__AttributeDifference *)(pointers + *count) + i;
        tine__v1__attribute_difference__init(pointers[i]);
        pointers[i]->name = bytes_of_text(attribute->name);
        pointers[i]->change = change_to_api(change);
    }
    return pointers;
}

static char *device_to_api(const ListedFile *file)
{
    return file && file->device ? file->device : "";
}

static bool send_file(Errand *errand, const Change *change, GError **error)
{
    const ListedFile *file = change->after ?: change->before;
    g_assert(file);
    Agent__FileInfo before = listed_file_describe(change->before ?: file, "");
    Agent__FileInfo after = listed_file_describe(file, "");
    Tine__V1__FileDifference shown = TINE__V1__FILE_DIFFERENCE__INIT;
    shown.path = bytes_of_text(file->path);
    shown.change = change_to_api(change);
    shown.before = change->before ? (Tine__V1__FileInfo *)&before : NULL;
    shown.after = change->after ? (Tine__V1__FileInfo *)&after : NULL;
    shown.content_differs = change->content_differs;
    g_autofree Tine__V1__AttributeDifference **attributes = shown.attributes =
        attributes_to_api(change, &shown.n_attributes);
    shown.device_before = device_to_api(change->before);
    shown.device_after = device_to_api(change->after);
    Tine__V1__Difference part = TINE__V1__DIFFERENCE__INIT;
    part.files = (Tine__V1__FileDifference *[]){&shown};
    part.n_files = 1;
    return errand_send(errand, &part.base, error);
}

static bool send_process(Errand *errand, const Change *change, GError **error)
{
    const ListedProcess *process = change->after ?: change->before;
    Tine__V1__ProcessDifference shown = TINE__V1__PROCESS_DIFFERENCE__INIT;
    shown.change = change_to_api(change);
    shown.pid = process->pid;
    shown.uid = process->uid;
    shown.command = bytes_of_text(process->command);
    Tine__V1__Difference part = TINE__V1__DIFFERENCE__INIT;
    part.processes = (Tine__V1__ProcessDifference *[]){&shown};
    part.n_processes = 1;
    return errand_send(errand, &part.base, error);
}

static bool send_port(Errand *errand, const Change *change, GError **error)
{
    const ListedPort *port = change->after ?: change->before;
    Tine__V1__PortDifference shown = TINE__V1__PORT_DIFFERENCE__INIT;
    shown.change = change_to_api(change);
    shown.protocol = port->udp ? "udp" : "tcp";
    shown.address = port->address;
    shown.port = port->port;
    Tine__V1__Difference part = TINE__V1__DIFFERENCE__INIT;
    part.ports = (Tine__V1__PortDifference *[]){&shown};
    part.n_ports = 1;
    return errand_send(errand, &part.base, error);
}

static bool send_each(Errand *errand, const GArray *changes,
                      bool (*send)(Errand *, const Change *, GError **), GError **error)
{
    for (size_t i = 0; i < changes->len; i++)
        if (!send(errand, &g_array_index(changes, Change, i), error))
            return false;
    return true;
}

bool diff_serve(Engine *engine, const void *request, Errand *errand, Task *task, GError **error)
{
    g_autoptr(Comparison) comparison = compare(engine, request, false, task, error);
    if (!comparison)
        return false;
    Tine__V1__Difference totals = TINE__V1__DIFFERENCE__INIT;
    totals.memory_bytes = comparison->memory_bytes;
    totals.disk_bytes = comparison->disk_bytes;
    totals.disk_only = ((const Tine__V1__DiffRequest *)request)->disk_only;
    return send_each(errand, comparison->files, send_file, error) &&
           send_each(errand, comparison->processes, send_process, error) &&
           send_each(errand, comparison->ports, send_port, error) &&
           errand_send(errand, &totals.base, error);
}

static bool send_patch(const char *text, size_t size, void *errand, GError **error)
{
    Tine__V1__PatchPart part = TINE__V1__PATCH_PART__INIT;
    for (size_t done = 0; done < size; done += PATCH_PART_BYTES) {
        part.data =
            (ProtobufCBinaryData){MIN(size - done, PATCH_PART_BYTES), (uint8_t *)text + done};
        if (!errand_send(errand, &part.base, error))
            return false;
    }
    return true;
}

bool patch_serve(Engine *engine, const void *request, Errand *errand, Task *task, GError **error)
{
    bool drops_ignored = !((const Tine__V1__DiffRequest *)request)->include_ignored;
    g_autoptr(Comparison) comparison = compare(engine, request, drops_ignored, task, error);
    if (!comparison || !comparison_write_patch(comparison, send_patch, errand, error))
        return false;
    Tine__V1__PatchPart last = TINE__V1__PATCH_PART__INIT;
    last.ignored_files = comparison->ignored_count;
    return last.ignored_files == 0 || errand_send(errand, &last.base, error);
}

static bool send_tree_part(const Agent__TreePart *part, void *errand, GError **error)
{
    return errand_send(errand, &part->base, error);
}

bool extract_serve(Engine *engine, const void *message, Errand *errand, Task *task, GError **error)
{
    const Tine__V1__ExtractRequest *request = message;
    g_autofree char *path = path_from_api(request->path, error);
    const ExtractOptions options = {
        .source = request->source,
        .path = path,
        .follow = request->follow,
        .disk_only = request->disk_only,
        .holes = request->holes,
        .attributes = request->attributes,
    };
    return path && engine_extract(engine, &options, send_tree_part, errand, task, error);
}
