#include "images/import.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "snapshot/name.h"
#include "snapshot/profile.h"

#define MIN_DISK_BYTES (UINT64_C(128) << 20)

enum {
    MAX_TEXT_LENGTH = 1024,
    /* The agent gets it in one frame. */
    MAX_CONFIG_BYTES = 128 * 1024,
};

bool import_check_source(const ImportSource *source, GError **error)
{
    const char *reference = source->registry_reference;
    g_autofree char *quoted = name_quote(reference);
    if (strlen(reference) > MAX_TEXT_LENGTH ||
        !g_regex_match_simple("^(?!.*//)([\\w[][\\w.:/@\\]-]*)?\\z", reference, G_REGEX_RAW, 0))
        return fail(error, TINE_ERROR_INVALID,
                    "%s is no reference such as registry.example.com/app:1.2", quoted);
    if (strlen(source->tag) > MAX_TEXT_LENGTH)
        return fail(error, TINE_ERROR_INVALID, "the tag is too long");
    if (*reference && *source->tag)
        return fail(error, TINE_ERROR_INVALID, "put the tag in the reference, after a colon");
    if (source->disk_bytes == 0)
        return true;
    if (source->disk_bytes < MIN_DISK_BYTES)
        return fail(error, TINE_ERROR_INVALID, "the disk must have at least 128M");
    /* Any memory and CPUs that are valid. */
    return profile_check_sizes(MIN_DISK_BYTES, 1, source->disk_bytes, error);
}

bool import_identify(const ImportSource *source, bool is_whole, const ImageBuildOptions *options,
                     Task *task, GError **error)
{
    g_autofree char *tag = g_strconcat("--tag=", source->tag, NULL);
    const char *arguments[] = {"--identify", tag, is_whole ? NULL : "--partial", NULL};
    return assemble_run(options, arguments, source->fd, task, error);
}

static Record__Boot *load_boot(const char *directory, GError **error)
{
    g_autofree char *path = g_build_filename(directory, ASSEMBLE_BOOT, NULL);
    struct stat status;
    if (stat(path, &status) == 0 && status.st_size > MAX_CONFIG_BYTES) {
        fail(error, TINE_ERROR_EXHAUSTED, "its environment, command and labels are over 128 KiB");
        return NULL;
    }
    size_t size;
    g_autofree char *bytes = file_load(path, &size, error);
    Record__Boot *boot = bytes ? record__boot__unpack(NULL, size, (uint8_t *)bytes) : NULL;
    if (bytes && !boot)
        fail(error, TINE_ERROR_FAILED, ASSEMBLE_PROGRAM " wrote a malformed config");
    return boot;
}

Record__Boot *import_run(const ImportSource *source, const ImageBuildOptions *options, Task *task,
                         GError **error)
{
    g_autofree char *size = g_strdup_printf("--size=%" PRIu64, source->disk_bytes);
    g_autofree char *tag = g_strconcat("--tag=", source->tag, NULL);
    g_autofree char *pull = g_strconcat("--pull=", source->registry_reference, NULL);
    const char *arguments[] = {
        "--import", size, tag, pull, source->insecure_registry ? "--insecure" : NULL, NULL};
    return assemble_run(options, arguments, source->fd, task, error)
               ? load_boot(options->directory, error)
               : NULL;
}
