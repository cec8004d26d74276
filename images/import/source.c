#include "images/import/source.h"

#include <fcntl.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "images/formats/sparse.h"
#include "images/import/adapt.h"
#include "images/import/base-modules.h"
#include "images/import/container.h"
#include "images/import/disk.h"
#include "images/rootfs/unpack.h"

/* In the current folder. */
#define LAYOUT "layout"
#define PLAIN_COPY "source"
#define KERNEL "vmlinuz"
#define MODULES "modules"

#define DEFAULT_LIMIT_BYTES (UINT64_C(8) << 30)

enum {
    /* Real systems compress by 2 to 6. */
    MAX_EXPANSION = 20
};

typedef struct {
    const Source *source;
    Rootfs *rootfs;
    Task *task;
    UnpackLimit limit;
    Kernel *kernel;
    Record__Boot *boot;
} Import;

static UnpackLimit unpack_limit_for(const Source *source, uint64_t size_bytes)
{
    uint64_t least = source->disk_bytes ?: DEFAULT_LIMIT_BYTES;
    return (UnpackLimit){.max_bytes = MAX(least, MAX_EXPANSION * size_bytes)};
}

static bool take_modules(Import *import, GError **error)
{
    g_autofree char *directory = g_canonicalize_filename(MODULES, NULL);
    return import->kernel->modules ||
           base_modules_extract(import->source->base_disk_fd, directory, import->kernel, error);
}

/* What is decompressed here does not count against the later unpacking. */
static bool decompress(const Import *import, Slice slice, int fd, GError **error)
{
    UnpackLimit limit = import->limit;
    g_autoptr(Decoder) decoder = decoder_new(slice, &limit, import->task, "Decompressing");
    const void *data;
    for (size_t size, offset = 0; decoder_read(decoder, &data, &size, error); offset += size) {
        if (size == 0 ? ftruncate(fd, (off_t)offset) < 0 : !sparse_write(fd, data, size, offset))
            return fail_errno(error, "cannot decompress it");
        if (size == 0)
            return true;
    }
    return false;
}

static bool read_container(Import *import, Members *members, const char *tag, GError **error)
{
    import->boot->config =
        container_read(members, tag, import->rootfs, &import->limit, import->task, error);
    return import->boot->config != NULL;
}

static uint64_t folder_size(const char *path)
{
    uint64_t size_bytes = 0;
    g_auto(GStrv) names = directory_list(path);
    for (char **name = names; *name; name++) {
        g_autofree char *child = g_build_filename(path, *name, NULL);
        struct stat status;
        size_bytes += stat(child, &status) == 0 ? (uint64_t)status.st_size : 0;
    }
    return size_bytes;
}

static bool read_registry(Import *import, GError **error)
{
    if (!pull_run(&import->source->pull, LAYOUT, import->task, error))
        return false;
    import->limit = unpack_limit_for(import->source, folder_size(LAYOUT "/blobs/sha256"));
    g_autoptr(Members) members = members_of_folder(LAYOUT);
    return read_container(import, members, "", error) && path_remove(LAYOUT, error);
}

static bool read_disk(Import *import, int fd, SourceKind kind, GError **error)
{
    import->kernel->path = g_canonicalize_filename(KERNEL, NULL);
    g_autofree char *path = g_canonicalize_filename(PLAIN_COPY, NULL);
    DiskSource disk = {path, kind, import->kernel, import->source->kvm};
    return (fd != import->source->fd || sparse_copy_to_name(fd, PLAIN_COPY, error)) &&
           sparse_copy_to_name(import->source->base_kernel_fd, KERNEL, error) &&
           take_modules(import, error) &&
           disk_read(&disk, import->rootfs, &import->limit, import->task, error);
}

static bool check_untagged(const Source *source, GError **error)
{
    return !*source->tag ||
           fail(error, TINE_ERROR_INVALID, "it is no container image, so it has no tags");
}

bool source_identify(const Source *source, bool is_whole, GError **error)
{
    SourceKind kind = SOURCE_TAR;
    return source_kind_preview(slice_of_file(source->fd), is_whole, &kind, error) &&
           (kind == SOURCE_TAR || check_untagged(source, error));
}

static bool read_plain(Import *import, int fd, GError **error)
{
    SourceKind kind;
    g_autoptr(Members) members = NULL;
    if (!source_kind_detect(slice_of_file(fd), &kind, error) ||
        (kind == SOURCE_TAR && !members_index(fd, &members, error)))
        return false;
    if (members)
        return read_container(import, members, import->source->tag, error);
    if (!check_untagged(import->source, error))
        return false;
    if (kind != SOURCE_TAR)
        return read_disk(import, fd, kind, error);
    g_autoptr(Decoder) decoder = decoder_new(slice_of_file(fd), NULL, import->task, "Unpacking");
    return rootfs_unpack(import->rootfs, decoder, ARCHIVE_OF_ROOT, error);
}

static bool read_file(Import *import, GError **error)
{
    Slice slice = slice_of_file(import->source->fd);
    import->limit = unpack_limit_for(import->source, slice.size_bytes);
    if (!slice_is_compressed(slice))
        return read_plain(import, slice.fd, error);
    auto_fd int fd = open(PLAIN_COPY, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(error, "cannot make " PLAIN_COPY);
    return decompress(import, slice, fd, error) && read_plain(import, fd, error) &&
           path_remove(PLAIN_COPY, error);
}

Record__Boot *source_read(const Source *source, Rootfs *rootfs, Task *task, GError **error)
{
    g_autoptr(Kernel) kernel = g_new0(Kernel, 1);
    Record__Boot *boot = g_new(Record__Boot, 1);
    record__boot__init(boot);
    Import import = {
        .source = source, .rootfs = rootfs, .task = task, .kernel = kernel, .boot = boot};
    if ((source->pull.reference ? read_registry : read_file)(&import, error) &&
        rootfs_adapt(rootfs, boot, error) && take_modules(&import, error) &&
        base_modules_install(kernel, rootfs, error))
        return boot;
    record__boot__free_unpacked(boot, NULL);
    return NULL;
}
