#include <fcntl.h>
#include <sys/stat.h>

#include "cow-store/base/quantity.h"
#include "cow-store/base/scope.h"
#include "grpc-api/clients/cli/dockerfile/tar.h"
#include "grpc-api/clients/cli/import/origin.h"
#include "grpc-api/clients/cli/verbs/result.h"
#include "grpc-api/clients/cli/verbs/verbs.h"

typedef struct {
    const char *path;
    int fd;
    struct stat status;
} Input;

static void input_clear(Input *input)
{
    fd_clear(&input->fd);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Input, input_clear)

static bool input_open(Input *input, const char *path, GError **error)
{
    bool is_stdin = g_str_equal(path, "-");
    input->path = is_stdin ? "stdin" : path;
    input->fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (input->fd < 0 && errno == ENOENT)
        return fail(error, TINE_ERROR_NOT_FOUND,
                    "cannot import %s: no such file or folder; for an image in a registry, put "
                    "docker:// before it",
                    path);
    if (input->fd < 0 || fstat(input->fd, &input->status) < 0)
        return fail_errno(error, "cannot import %s", input->path);
    if (isatty(input->fd))
        return fail(error, TINE_ERROR_INVALID, "cannot import %s: it is a terminal", input->path);
    if (S_ISDIR(input->status.st_mode) &&
        (is_stdin || faccessat(input->fd, "oci-layout", F_OK, AT_SYMLINK_NOFOLLOW) < 0))
        return fail(error, TINE_ERROR_INVALID,
                    "cannot import %s: the folder is no OCI layout; for a root file system, make a "
                    "tar archive of it",
                    input->path);
    return true;
}

static bool send_input(Upload *call, const Input *input, GError **error)
{
    return S_ISDIR(input->status.st_mode) ? tar_send_folder(call, input->path, NULL, error)
                                          : upload_write_file(call, input->fd, input->path, error);
}

static bool image_import_run(Invocation *invocation, GError **error)
{
    g_auto(Origin) origin = {0};
    if (!origin_parse(invocation->arguments[0], &origin, error))
        return invocation_reject(invocation, error);
    if (origin.tag && invocation_has(invocation, "tag"))
        return invocation_misuse(invocation, error, "give the tag only once");
    g_auto(Input) input = {.fd = -1};
    if (origin.path && !input_open(&input, origin.path, error))
        return false;

    Tine__V1__ImportImage start = TINE__V1__IMPORT_IMAGE__INIT;
    start.name = invocation_text(invocation, "name");
    start.registry_reference = origin.reference ?: "";
    start.insecure_registry = invocation_has(invocation, "insecure");
    start.tag = origin.tag ?: invocation_text(invocation, "tag");
    start.disk_bytes = invocation_number(invocation, "disk");
    invocation_put_pairs(invocation, &start.base, "labels", "label");
    Tine__V1__ImportImageRequest request = TINE__V1__IMPORT_IMAGE_REQUEST__INIT;
    request.request_case = TINE__V1__IMPORT_IMAGE_REQUEST__REQUEST_START;
    request.start = &start;

    g_autoptr(Upload) call = upload_open(IMAGES, "Import", &request.base, NULL, NULL, error);
    const void *image = call && (!origin.path || send_input(call, &input, error))
                            ? upload_finish(call, "image", error)
                            : NULL;
    if (image)
        result_print(invocation, image);
    return image != NULL;
}

const Command command_image_import = {
    .name = "image import",
    .arguments = "SOURCE",
    .summary = "Make an image of a container image, a root file system or a disk",
    .example = "tine image import docker://registry.example.com/team/app:1.2 --name app",
    .options = OPTIONS(
        OPTION("name", 0, "NAME", "Its name, which moves if it is in use (default: generated)"),
        OPTION("tag", 0, "TAG", "Which image, if a layout or an archive has several"),
        OPTION("disk", 0, "SIZE", "Its disk (default: 8G, or twice its files)", size_parse),
        OPTION("insecure", 0, NULL, "Accept a registry that has no trusted certificate"),
        OPTION_LABEL("Add a label"), &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = image_import_run,
};
