/* What users make images from. */
#include "cow-store/base/scope.h"
#include "images/dockerfile/dockerfile.h"
#include "images/dockerfile/ignore.h"
#include "images/import/container.h"
#include "images/import/kind.h"
#include "images/rootfs/unpack.h"
#include "tests/fuzz/fuzz.h"

enum {
    UNPACK_MAX_BYTES = 1 << 20
};

void fuzz_dockerfile(Input input)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Dockerfile) dockerfile =
        dockerfile_parse(input.bytes, input.size, (char *[]){"GIVEN=a b", NULL}, &error);
    g_autoptr(Plan) plan =
        dockerfile ? dockerfile_plan(dockerfile, image_settings_new(), &error) : NULL;
    assert_outcome(plan, error);
    for (size_t i = 0; plan && i < plan->steps->len; i++) {
        const Step *step = plan->steps->pdata[i];
        if (step->kind == STEP_SETTING)
            continue;
        g_assert_true(g_path_is_absolute(step->path));
        g_free(step_identify(step));
    }
}

/* A path, a newline, and the file. */
void fuzz_dockerignore(Input input)
{
    const uint8_t *newline = memchr(input.bytes, '\n', input.size);
    g_autofree char *path = input_as_text(input_take(&input, newline ? newline - input.bytes : 0));
    g_autoptr(GError) error = NULL;
    g_autoptr(Ignore) ignore = ignore_parse(input.bytes, input.size, &error);
    assert_outcome(ignore, error);
    if (ignore && ignore_excludes(ignore, path))
        ignore_may_except_within(ignore, path);
}

/* As a container image if it is one, and otherwise as a layer of one. */
void fuzz_archive(Input input)
{
    auto_fd int fd = input_as_file(input);
    g_autofree char *folder = scratch_path(".");
    g_autoptr(Rootfs) rootfs = rootfs_new(folder, NULL);
    UnpackLimit limit = {.max_bytes = UNPACK_MAX_BYTES};
    g_autoptr(Members) members = NULL;
    SourceKind kind;
    if (source_kind_detect(slice_of_file(fd), &kind, NULL) && kind == SOURCE_TAR)
        members_index(fd, &members, NULL);
    if (members) {
        record__config__free_unpacked(container_read(members, "", rootfs, &limit, NULL, NULL),
                                      NULL);
        return;
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(Decoder) decoder = decoder_new(slice_of_file(fd), &limit, NULL, "Unpacking");
    bool unpacked = rootfs_unpack(rootfs, decoder, ARCHIVE_OF_LAYER, &error);
    assert_outcome(unpacked, error);
    g_assert_true(S_ISDIR(rootfs_root(rootfs)->mode));
}
