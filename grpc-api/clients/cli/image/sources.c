#include "grpc-api/clients/cli/image/sources.h"

#include <fcntl.h>

#include "cow-store/base/scope.h"
#include "images/dockerfile/lines.h"

/* `path` may be a pipe. This reads at most one byte over the limit, which the parser then refuses.
 */
static GBytes *load(const char *path, GError **error)
{
    auto_fd int fd = g_str_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    g_autofree char *text = g_malloc(DOCKERFILE_MAX_BYTES + 1);
    size_t size = 0;
    ssize_t got = -1;
    while (fd >= 0 && (got = read(fd, text + size, DOCKERFILE_MAX_BYTES + 1 - size)) > 0)
        size += got;
    if (got == 0)
        return g_bytes_new_take(g_steal_pointer(&text), size);
    fail_errno(error, "cannot read %s", path);
    return NULL;
}

/* False for a Dockerfile that cannot be parsed, which the engine then reports. */
static bool copies_anything(GBytes *dockerfile)
{
    char escape;
    g_autoptr(GPtrArray) instructions = lines_read_instructions(
        g_bytes_get_data(dockerfile, NULL), g_bytes_get_size(dockerfile), &escape, NULL);
    for (unsigned i = 0; instructions && i < instructions->len; i++)
        if (g_str_equal(((const Instruction *)instructions->pdata[i])->keyword, "COPY"))
            return true;
    return false;
}

/* A .dockerignore that is named after the Dockerfile takes the place of the context's. */
static char *dockerignore_find(const char *dockerfile, const char *context)
{
    g_autofree char *own = g_strconcat(dockerfile, ".dockerignore", NULL);
    g_autofree char *common = g_build_filename(context, ".dockerignore", NULL);
    const char *path = access(own, F_OK) == 0 ? own : common;
    return access(path, F_OK) == 0 ? g_strdup(path) : NULL;
}

Ignore *dockerignore_load(const char *path, GError **error)
{
    if (!path)
        return ignore_parse(NULL, 0, error);
    g_autoptr(GBytes) text = load(path, error);
    if (!text)
        return NULL;
    Ignore *ignore = ignore_parse(g_bytes_get_data(text, NULL), g_bytes_get_size(text), error);
    if (!ignore)
        fail_context(error, "cannot read %s", path);
    return ignore;
}

bool build_sources_find(BuildSources *sources, const char *file, const char *context,
                        GError **error)
{
    g_autofree char *path = g_file_test(file, G_FILE_TEST_IS_DIR)
                                ? g_build_filename(file, "Dockerfile", NULL)
                                : g_strdup(file);
    sources->dockerfile = load(path, error);
    if (!sources->dockerfile)
        return false;
    if (*context && !g_file_test(context, G_FILE_TEST_IS_DIR))
        return fail(error, TINE_ERROR_INVALID, "the context %s is not a folder", context);
    if (!copies_anything(sources->dockerfile))
        return true;
    /* The folder of a pipe, such as /dev/stdin, is not what anybody means. */
    if (!*context && !g_file_test(path, G_FILE_TEST_IS_REGULAR))
        return fail(error, TINE_ERROR_INVALID, "COPY in a piped Dockerfile needs --context");
    sources->context = *context ? g_strdup(context) : g_path_get_dirname(path);
    sources->dockerignore = dockerignore_find(path, sources->context);
    /* tine-tar reads it again. This reports a mistake in it before an engine is started. */
    g_autoptr(Ignore) ignore = dockerignore_load(sources->dockerignore, error);
    return ignore != NULL;
}

void build_sources_clear(BuildSources *sources)
{
    g_clear_pointer(&sources->dockerfile, g_bytes_unref);
    g_free(sources->dockerignore);
    g_free(sources->context);
}
