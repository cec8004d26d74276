/* A build works in a private folder inside the caller's, and moves its three files out only when
 * all are complete. */
#include "images/build.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "cow-store/base/file.h"
#include "images/debian/bootstrap.h"
#include "images/programs/program.h"

bool image_check_host(GError **error)
{
    g_autofree char *assemble = program_find_own(ASSEMBLE_PROGRAM, error);
    return assemble && appliance_check_host(error) && bootstrap_check_host(error);
}

static bool assemble(const Recipe *recipe, const ImageBuildOptions *options, const char *work,
                     Task *task, GError **error)
{
    ImageBuildOptions in_work = *options;
    in_work.directory = work;
    g_autofree char *size = g_strdup_printf("--size=%" PRIu64, recipe->disk_bytes);
    /* What adds to `base` is large, and an emulated appliance would take minutes over it. */
    const char *arguments[] = {size, recipe->parent ? "--direct" : NULL, NULL};
    return assemble_run(&in_work, arguments, 0, task, error);
}

/* Sets `*path` once the file is there. */
static bool move_out(const char *work, const char *name, char **path, GError **error)
{
    g_autofree char *from = g_build_filename(work, name, NULL);
    g_autofree char *parent = g_path_get_dirname(work);
    g_autofree char *to = g_build_filename(parent, name, NULL);
    if (rename(from, to) < 0)
        return fail_errno(error, "cannot make %s", to);
    *path = g_steal_pointer(&to);
    return true;
}

static ImageFiles *collect_files(const char *work, GError **error)
{
    g_autoptr(ImageFiles) files = g_new0(ImageFiles, 1);
    if (move_out(work, ASSEMBLE_DISK, &files->disk, error) &&
        move_out(work, ASSEMBLE_KERNEL, &files->kernel, error) &&
        move_out(work, ASSEMBLE_MODULES, &files->modules, error))
        return g_steal_pointer(&files);
    if (files->disk)
        unlink(files->disk);
    if (files->kernel)
        unlink(files->kernel);
    return NULL;
}

static bool check_options(const ImageBuildOptions *options, GError **error)
{
    if (geteuid() == 0 && (options->uid == 0 || options->gid == 0))
        return fail(error, TINE_ERROR_INVALID, "root must name a user and group for QEMU");
    return true;
}

static ImageFiles *build(const Recipe *recipe, const ImageBuildOptions *options, Task *task,
                         GError **error)
{
    if (!check_options(options, error) || !image_check_host(error))
        return NULL;
    g_autofree char *directory = g_canonicalize_filename(options->directory, NULL);
    g_autofree char *work = g_build_filename(directory, "work-XXXXXX", NULL);
    if (!g_mkdtemp(work)) {
        fail_errno(error, "cannot make a folder in %s", directory);
        return NULL;
    }
    g_autofree char *rootfs = g_build_filename(work, ASSEMBLE_ROOTFS, NULL);
    ImageFiles *files = NULL;
    if (bootstrap_run(recipe, options->debian_mirror, work, rootfs, task, error) &&
        assemble(recipe, options, work, task, error))
        files = collect_files(work, error);
    path_remove(work, NULL);
    return files;
}

ImageFiles *image_build(const Recipe *recipe, const ImageBuildOptions *options, Task *task,
                        GError **error)
{
    ImageFiles *files = build(recipe, options, task, error);
    if (!files)
        fail_context(error, "cannot build the image '%s'", recipe->name);
    return files;
}

void image_files_free(ImageFiles *files)
{
    g_free(files->disk);
    g_free(files->kernel);
    g_free(files->modules);
    g_free(files);
}
