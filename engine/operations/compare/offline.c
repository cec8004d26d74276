/* Each disk is written to a scratch folder, where tine-assemble, which is confined, runs tine-scan
 * on it in libguestfs's appliance. */
#include <fcntl.h>
#include <sys/statvfs.h>

#include "cow-store/base/file.h"
#include "cow-store/base/quantity.h"
#include "cow-store/base/scope.h"
#include "engine/operations/compare/scan.h"
#include "engine/operations/images/image.h"
#include "guest-agent/scan/contract.h"
#include "images/programs/assembler.h"
#include "images/programs/program.h"

#define SPARE_BYTES (UINT64_C(256) << 20)

typedef struct {
    Engine *engine;
    const char *directory;
    Task *task;
} OfflineScan;

static bool add_content(const OfflineScan *scan, const Record__Tree *record, unsigned copies,
                        uint64_t *total_bytes, GError **error)
{
    Tree tree = tree_from_record(record);
    uint64_t bytes = 0;
    bool counted =
        pages_compare(engine_store(scan->engine), &(Tree){0}, &tree, &bytes, scan->task, error);
    *total_bytes += copies * bytes;
    return counted;
}

/* A disk that is small in the store may be large as a file, and tine-assemble copies each again. */
static bool check_free_space(const OfflineScan *scan, Entry *base, Entry *const *snapshots,
                             size_t count, GError **error)
{
    uint64_t needed_bytes = SPARE_BYTES;
    if (!add_content(scan, base->image->disk, 1, &needed_bytes, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!add_content(scan, snapshots[i]->snapshot->content->disk, 2, &needed_bytes, error))
            return false;
    struct statvfs status;
    if (statvfs(scan->directory, &status) < 0)
        return fail_errno(error, "cannot measure %s", scan->directory);
    g_autofree char *needed = size_format(needed_bytes);
    g_autofree char *available = size_format(status.f_bavail * status.f_frsize);
    return needed_bytes <= status.f_bavail * status.f_frsize ||
           fail(error, TINE_ERROR_EXHAUSTED,
                "the copies that libguestfs reads need %s, and the home has %s free", needed,
                available);
}

static bool export_disks(const OfflineScan *scan, Entry *const *snapshots, size_t count,
                         GError **error)
{
    for (size_t i = 0; i < count; i++) {
        g_autofree char *name = g_strdup_printf(ASSEMBLE_SCANNED_DISK, i);
        if (!image_export_file(scan->engine, snapshots[i]->snapshot->content->disk, scan->directory,
                               name, scan->task, error))
            return false;
    }
    return true;
}

static bool run_appliance(const ImageBuildOptions *options, size_t count, const char *const *paths,
                          bool follow, Task *task, GError **error)
{
    g_autofree char *path = program_find_own(SCAN_PROGRAM, error);
    if (!path)
        return false;
    auto_fd int program_fd = open(path, O_RDONLY | O_CLOEXEC);
    if (program_fd < 0)
        return fail_errno(error, "cannot open %s", path);

    g_autofree char *mode = g_strdup_printf("--scan=%zu", count);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, mode, follow ? SCAN_FOLLOW : SCAN_STAY, NULL);
    g_strv_builder_addv(builder, (const char **)paths);
    g_auto(GStrv) arguments = g_strv_builder_end(builder);

    return assemble_run(options, (const char *const *)arguments, program_fd, task, error);
}

static ScanResult *load_result(const OfflineScan *scan, size_t index, Entry *snapshot,
                               GError **error)
{
    g_autofree char *findings_path =
        g_strdup_printf("%s/" ASSEMBLE_FINDINGS, scan->directory, index);
    g_autofree char *disk_path =
        g_strdup_printf("%s/" ASSEMBLE_SCANNED_DISK, scan->directory, index);
    auto_fd int disk_fd = open(disk_path, O_RDONLY | O_CLOEXEC);
    if (disk_fd < 0) {
        fail_errno(error, "cannot open %s", disk_path);
        return NULL;
    }
    size_t size;
    g_autofree char *findings = file_load(findings_path, &size, error);
    uint64_t disk_bytes = snapshot->snapshot->content->disk->size_bytes;
    Listing *listing =
        findings ? listing_parse((const uint8_t *)findings, size, disk_bytes, error) : NULL;
    return listing ? scan_result_in_file(listing, g_steal_fd(&disk_fd)) : NULL;
}

bool offline_scan(Engine *engine, Entry *const *snapshots, size_t count, const char *const *paths,
                  bool follow, ScanResult **scans, Task *task, GError **error)
{
    if (!appliance_check_host(error) || !driver_start(engine_driver(engine), error))
        return false;
    /* An outdated one serves as well. */
    g_autoptr(Entry) base = catalog_resolve(engine_catalog(engine), "image/base", KIND_IMAGE, NULL)
                                ?: image_build_once(engine, recipe_find("base"), task, error);
    g_autoptr(ScratchFolder) directory = base ? scratch_folder_new(engine, error) : NULL;
    const OfflineScan scan = {engine, directory, task};
    ImageBuildOptions options;
    bool succeeded = directory && check_free_space(&scan, base, snapshots, count, error) &&
                     image_prepare_appliance(engine, base, directory, &options, task, error) &&
                     export_disks(&scan, snapshots, count, error) &&
                     run_appliance(&options, count, paths, follow, task, error);
    for (size_t i = 0; succeeded && i < count; i++) {
        scans[i] = load_result(&scan, i, snapshots[i], error);
        succeeded = scans[i] != NULL;
    }
    return succeeded;
}
