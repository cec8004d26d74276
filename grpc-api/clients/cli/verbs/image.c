/* image build, image import and image update. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "cow-store/base/quantity.h"
#include "cow-store/base/scope.h"
#include "grpc-api/clients/cli/arguments/options.h"
#include "grpc-api/clients/cli/image/origin.h"
#include "grpc-api/clients/cli/image/sources.h"
#include "grpc-api/clients/cli/output/result.h"
#include "grpc-api/clients/cli/streams/upload.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/text.h"
#include "images/programs/program.h"

/* Sends a folder as the archive that tine-tar makes of it. `dockerignore` is a path, or NULL. If
 * the upload fails first, tine-tar ends at its next write. */
static bool send_folder(Upload *call, const char *folder, const char *dockerignore, GError **error)
{
    g_autofree char *program = program_find_own("tine-tar", error);
    const char *argv[] = {program, folder, dockerignore, NULL};
    GPid pid;
    auto_fd int archive = -1;
    auto_fd int messages = -1;
    if (!program ||
        !g_spawn_async_with_pipes(NULL, (char **)argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL,
                                  &pid, NULL, &archive, &messages, error) ||
        !upload_write_file(call, archive, folder, error))
        return false;

    g_autoptr(GString) message = g_string_new(NULL);
    for (char byte; TEMP_FAILURE_RETRY(read(messages, &byte, 1)) == 1;)
        g_string_append_c(message, byte);
    int status = 0; /* stays so if we inherited SIGCHLD as ignored */
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (message->len > 0)
        return fail(error, TINE_ERROR_FAILED, "%s", message->str);
    return g_spawn_check_wait_status(status, error) ||
           fail_context(error, "cannot archive %s", folder);
}

/* So that a step or an error begins a line, whatever a command wrote last. */
static void end_line(bool *in_line)
{
    if (*in_line)
        fputc('\n', stderr);
    *in_line = false;
}

static void show_build_event(const void *message, void *data)
{
    const Tine__V1__ImageEvent *event = message;
    bool *in_line = data;
    if (event->event_case == TINE__V1__IMAGE_EVENT__EVENT_STEP) {
        const Tine__V1__BuildStep *step = event->step;
        g_autofree char *spaced = g_strdelimit(g_strdup(step->instruction), "\t", ' ');
        g_autofree char *text = text_escape(spaced, strlen(spaced));
        end_line(in_line);
        fprintf(stderr, "[%u/%u] %s%s\n", step->number, step->count, text,
                step->cached ? " (cached)" : "");
    } else if (event->event_case == TINE__V1__IMAGE_EVENT__EVENT_OUTPUT && event->output.len > 0) {
        fwrite(event->output.data, 1, event->output.len, stderr);
        *in_line = event->output.data[event->output.len - 1] != '\n';
    }
}

static bool build_run(Invocation *invocation, GError **error)
{
    char *context = invocation_text(invocation, "context");
    const char *file = invocation->count ? invocation->arguments[0] : *context ? context : ".";
    g_auto(BuildSources) sources = {0};
    if (!build_sources_find(&sources, file, context, error))
        return false;

    Tine__V1__BuildImage start = TINE__V1__BUILD_IMAGE__INIT;
    start.name = invocation_text(invocation, "name");
    start.dockerfile.data = (uint8_t *)g_bytes_get_data(sources.dockerfile, &start.dockerfile.len);
    Tine__V1__Policy policy = policy_from_options(invocation);
    start.policy = &policy;
    start.no_cache = invocation_has(invocation, "no-cache");
    start.prestart = invocation_has(invocation, "prestart");
    start.memory_bytes = invocation_number(invocation, "memory");
    start.cpus = (uint32_t)invocation_number(invocation, "cpus");
    start.disk_bytes = invocation_number(invocation, "disk");
    invocation_put_pairs(invocation, &start.base, "arguments", "build-arg");
    invocation_put_pairs(invocation, &start.base, "labels", "label");
    Tine__V1__BuildImageRequest request = TINE__V1__BUILD_IMAGE_REQUEST__INIT;
    request.request_case = TINE__V1__BUILD_IMAGE_REQUEST__REQUEST_START;
    request.start = &start;

    bool in_line = false;
    g_autoptr(Upload) call =
        upload_open(IMAGES, "Build", &request.base, show_build_event, &in_line, error);
    const void *image = call && (!sources.context ||
                                 send_folder(call, sources.context, sources.dockerignore, error))
                            ? upload_finish(call, "image", error)
                            : NULL;
    end_line(&in_line);
    if (image)
        result_print(invocation, image);
    return image != NULL;
}

const Command command_image_build = {
    .name = "image build",
    .arguments = "[FILE]",
    .summary = "Make an image from a Dockerfile (default: ./Dockerfile)",
    .example = "tine image build app/Dockerfile --name app --allow git.example.com",
    .options = OPTIONS(
        OPTION("name", 0, "NAME", "Its name, which moves from an image that has it"),
        OPTION("context", 0, "DIR", "What COPY copies from (default: the file's folder)"),
        OPTION("build-arg", 0, "K[=V]", "Give an ARG a value, or the one from this environment"),
        OPTION("no-cache", 0, NULL, "Run every step again"),
        OPTION("prestart", 0, NULL,
               "Start its program once for all VMs, which then share its keys"),
        OPTION("memory", 0, "SIZE", "The memory that RUN has (default: 1G)", size_parse),
        OPTION("cpus", 0, "N", "The CPUs that RUN has (default: 1)", count_parse),
        OPTION("disk", 0, "SIZE", "The image's disk (default: that of FROM)", size_parse),
        &option_allow, &option_secret, OPTION_LABEL("Add a label"), &option_json),
    .most_arguments = 1,
    .run = build_run,
};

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
    return S_ISDIR(input->status.st_mode) ? send_folder(call, input->path, NULL, error)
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

static bool image_update_run(Invocation *invocation, GError **error)
{
    Tine__V1__UpdateImageRequest request = TINE__V1__UPDATE_IMAGE_REQUEST__INIT;
    request.name = invocation->arguments[0];
    g_autoptr(Upload) call = upload_open(IMAGES, "Update", &request.base, NULL, NULL, error);
    const void *image = call ? upload_finish(call, "image", error) : NULL;
    if (image)
        result_print(invocation, image);
    return image != NULL;
}

const Command command_image_update = {
    .name = "image update",
    .arguments = "NAME",
    .summary = "Build a built-in image afresh, with Debian's latest packages",
    .example = "tine image update browser",
    .options = OPTIONS(&option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = image_update_run,
};
