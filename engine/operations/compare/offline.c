#include "engine/operations/compare/offline.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/quantity.h"
#include "cow-store/base/scope.h"
#include "engine/operations/compare/difference.h"
#include "engine/operations/images/accelerator.h"
#include "engine/operations/images/image.h"
#include "guest-agent/scan/contract.h"
#include "images/appliance/host.h"
#include "images/assembler.h"
#include "images/programs/program.h"

#define SPARE_BYTES (UINT64_C(256) << 20)

typedef struct {
    Engine *engine;
    const char *directory;
    Task *task;
} Desk;

static bool put_tree(const Desk *desk, const Record__Tree *tree, const char *name, GError **error)
{
    return image_export_file(desk->engine, tree, desk->directory, name, desk->task, error);
}

static bool add_content(const Desk *desk, const Record__Tree *record, unsigned copies,
                        uint64_t *total_bytes, GError **error)
{
    Tree tree = tree_from_record(record);
    uint64_t bytes = 0;
    bool counted =
        pages_compare(engine_store(desk->engine), &(Tree){0}, &tree, &bytes, desk->task, error);
    *total_bytes += copies * bytes;
    return counted;
}

/* What is small in the store may be vast outside it. The confined process copies each disk again.
 */
static bool check_room(const Desk *desk, Entry *base, Entry *const *moments, size_t count,
                       GError **error)
{
    uint64_t needed_bytes = SPARE_BYTES;
    if (!add_content(desk, base->image->disk, 1, &needed_bytes, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!add_content(desk, moments[i]->snapshot->content->disk, 2, &needed_bytes, error))
            return false;
    struct statvfs status;
    if (statvfs(desk->directory, &status) < 0)
        return fail_errno(error, "cannot measure %s", desk->directory);
    g_autofree char *needed = size_format(needed_bytes);
    g_autofree char *available = size_format(status.f_bavail * status.f_frsize);
    return needed_bytes <= status.f_bavail * status.f_frsize ||
           fail(error, TINE_ERROR_EXHAUSTED,
                "the copies that libguestfs reads need %s, and the home has %s free", needed,
                available);
}

static bool put_inputs(const Desk *desk, Entry *const *moments, size_t count, GError **error)
{
    g_autoptr(Entry) base = image_build_once(desk->engine, recipe_find("base"), desk->task, error);
    if (!base || !directory_make(desk->directory, 0700, error) ||
        !check_room(desk, base, moments, count, error) ||
        !put_tree(desk, base->image->disk, ASSEMBLE_BASE_DISK, error) ||
        !put_tree(desk, base->image->boot->kernel, ASSEMBLE_KERNEL, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        g_autofree char *name = g_strdup_printf(ASSEMBLE_SURVEYED_DISK, i);
        if (!put_tree(desk, moments[i]->snapshot->content->disk, name, error))
            return false;
    }
    return true;
}

static bool run_appliance(const Desk *desk, size_t count, const char *const *paths, bool follow,
                          GError **error)
{
    g_autofree char *path = program_find_own(SCAN_PROGRAM, error);
    if (!path)
        return false;
    auto_fd int program_fd = open(path, O_RDONLY | O_CLOEXEC);
    if (program_fd < 0)
        return fail_errno(error, "cannot open %s", path);

    g_autofree char *mode = g_strdup_printf("--survey=%zu", count);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, mode, follow ? SURVEY_FOLLOW : SURVEY_STAY, NULL);
    g_strv_builder_addv(builder, (const char **)paths);
    g_auto(GStrv) arguments = g_strv_builder_end(builder);

    const QemuUser *user = &driver_runtime(engine_driver(desk->engine))->user;
    bool kvm = accelerator_verdict(desk->engine, NULL) == KVM_WORKS;
    ImageBuildOptions options = {desk->directory, kvm, user->uid, user->gid};
    return assemble_run(&options, (const char *const *)arguments, program_fd, desk->task, error);
}

static Scene *take_scene(const Desk *desk, size_t index, Entry *moment, GError **error)
{
    g_autofree char *findings_path =
        g_strdup_printf("%s/" ASSEMBLE_FINDINGS, desk->directory, index);
    g_autofree char *disk_path =
        g_strdup_printf("%s/" ASSEMBLE_SURVEYED_DISK, desk->directory, index);
    auto_fd int disk_fd = open(disk_path, O_RDONLY | O_CLOEXEC);
    if (disk_fd < 0) {
        fail_errno(error, "cannot open %s", disk_path);
        return NULL;
    }
    size_t size;
    g_autofree char *findings = file_load(findings_path, &size, error);
    uint64_t disk_bytes = moment->snapshot->content->disk->size_bytes;
    Listing *listing =
        findings ? listing_parse((const uint8_t *)findings, size, disk_bytes, error) : NULL;
    return listing ? scene_in_file(listing, g_steal_fd(&disk_fd)) : NULL;
}

bool offline_survey(Engine *engine, Entry *const *moments, size_t count, const char *const *paths,
                    bool follow, Scene **scenes, Task *task, GError **error)
{
    g_autofree char *id = id_generate();
    g_autofree char *directory = home_path(engine_home(engine), HOME_SCRATCH, id);
    const Desk desk = {engine, directory, task};
    bool succeeded = appliance_check_host(error) && driver_start(engine_driver(engine), error) &&
                     put_inputs(&desk, moments, count, error) &&
                     run_appliance(&desk, count, paths, follow, error);
    for (size_t i = 0; succeeded && i < count; i++) {
        scenes[i] = take_scene(&desk, i, moments[i], error);
        succeeded = scenes[i] != NULL;
    }
    path_remove(directory, NULL);
    return succeeded;
}
