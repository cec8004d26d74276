#include "images/import/source.h"

#include <fcntl.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "images/import/adapt.h"
#include "images/import/base-modules.h"
#include "images/import/container.h"
#include "images/import/disk.h"
#include "images/rootfs/unpack.h"
#include "images/sparse.h"

/* In the current folder. */
#define LAYOUT "layout"
#define PLAIN_COPY "source"
#define KERNEL "vmlinuz"
#define MODULES "modules"

#define DEFAULT_ALLOWANCE_BYTES (UINT64_C(8) << 30)

enum {
    /* Real systems compress by 2 to 6. */
    MAX_EXPANSION = 20
};

typedef struct {
    const Source *source;
    Rootfs *rootfs;
    Task *task;
    Allowance allowance;
    Kernel *kernel;
    Record__Boot *boot;
} Reading;

static Allowance allowance_for(const Source *source, uint64_t size_bytes)
{
    uint64_t least = source->disk_bytes ?: DEFAULT_ALLOWANCE_BYTES;
    return (Allowance){.limit_bytes = MAX(least, MAX_EXPANSION * size_bytes)};
}

static bool take_modules(Reading *reading, GError **error)
{
    g_autofree char *directory = g_canonicalize_filename(MODULES, NULL);
    return reading->kernel->modules ||
           base_modules_extract(reading->source->base_disk_fd, directory, reading->kernel, error);
}

/* The copy has an allowance of its own. */
static bool decompress(const Reading *reading, Slice slice, int fd, GError **error)
{
    Allowance allowance = reading->allowance;
    g_autoptr(Decoder) decoder = decoder_new(slice, &allowance, reading->task, "Decompressing");
    const void *data;
    for (size_t size, offset = 0; decoder_read(decoder, &data, &size, error); offset += size) {
        if (size == 0 ? ftruncate(fd, (off_t)offset) < 0 : !sparse_write(fd, data, size, offset))
            return fail_errno(error, "cannot decompress it");
        if (size == 0)
            return true;
    }
    return false;
}

static bool read_container(Reading *reading, Members *members, const char *tag, GError **error)
{
    reading->boot->config =
        container_read(members, tag, reading->rootfs, &reading->allowance, reading->task, error);
    return reading->boot->config != NULL;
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

static bool read_registry(Reading *reading, GError **error)
{
    if (!pull_run(&reading->source->pull, LAYOUT, reading->task, error))
        return false;
    reading->allowance = allowance_for(reading->source, folder_size(LAYOUT "/blobs/sha256"));
    g_autoptr(Members) members = members_of_folder(LAYOUT);
    return read_container(reading, members, "", error) && path_remove(LAYOUT, error);
}

static bool read_disk(Reading *reading, int fd, SourceKind kind, GError **error)
{
    reading->kernel->path = g_canonicalize_filename(KERNEL, NULL);
    g_autofree char *path = g_canonicalize_filename(PLAIN_COPY, NULL);
    DiskSource disk = {path, kind, reading->kernel, reading->source->kvm};
    return (fd != reading->source->fd || sparse_copy_to_name(fd, PLAIN_COPY, error)) &&
           sparse_copy_to_name(reading->source->base_kernel_fd, KERNEL, error) &&
           take_modules(reading, error) &&
           disk_read(&disk, reading->rootfs, &reading->allowance, reading->task, error);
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

static bool read_plain(Reading *reading, int fd, GError **error)
{
    SourceKind kind;
    g_autoptr(Members) members = NULL;
    if (!source_kind_detect(slice_of_file(fd), &kind, error) ||
        (kind == SOURCE_TAR && !members_index(fd, &members, error)))
        return false;
    if (members)
        return read_container(reading, members, reading->source->tag, error);
    if (!check_untagged(reading->source, error))
        return false;
    if (kind != SOURCE_TAR)
        return read_disk(reading, fd, kind, error);
    g_autoptr(Decoder) decoder = decoder_new(slice_of_file(fd), NULL, reading->task, "Unpacking");
    return rootfs_unpack(reading->rootfs, decoder, ARCHIVE_OF_ROOT, error);
}

static bool read_file(Reading *reading, GError **error)
{
    Slice slice = slice_of_file(reading->source->fd);
    reading->allowance = allowance_for(reading->source, slice.size_bytes);
    if (!slice_is_compressed(slice))
        return read_plain(reading, slice.fd, error);
    auto_fd int fd = open(PLAIN_COPY, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(error, "cannot make " PLAIN_COPY);
    return decompress(reading, slice, fd, error) && read_plain(reading, fd, error) &&
           path_remove(PLAIN_COPY, error);
}

Record__Boot *source_read(const Source *source, Rootfs *rootfs, Task *task, GError **error)
{
    g_autoptr(Kernel) kernel = g_new0(Kernel, 1);
    Record__Boot *boot = g_new(Record__Boot, 1);
    record__boot__init(boot);
    Reading reading = {
        .source = source, .rootfs = rootfs, .task = task, .kernel = kernel, .boot = boot};
    if ((source->pull.reference ? read_registry : read_file)(&reading, error) &&
        rootfs_adapt(rootfs, boot, error) && take_modules(&reading, error) &&
        base_modules_install(kernel, rootfs, error))
        return boot;
    record__boot__free_unpacked(boot, NULL);
    return NULL;
}
