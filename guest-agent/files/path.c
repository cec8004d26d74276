#include "guest-agent/files/path.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "guest-agent/core/scope.h"

enum {
    FOLDER_FLAGS = O_PATH | O_DIRECTORY | O_CLOEXEC,
};

/* The kernel takes only so much of a path at once. */
static int folder_open(int base, const char *path, size_t size)
{
    scoped_fd folder = fcntl(base, F_DUPFD_CLOEXEC, 0);
    while (folder >= 0 && size > 0) {
        const char *cut = size < PATH_MAX ? path + size : memrchr(path, '/', PATH_MAX - 1);
        if (!cut) {
            errno = ENAMETOOLONG;
            return -1;
        }
        size_t length = *path == '/' ? 1 : (size_t)(cut - path);
        if (*path != '/') {
            char piece[PATH_MAX];
            *(char *)mempcpy(piece, path, length) = '\0';
            scoped_fd above = folder;
            folder = openat(above, piece, FOLDER_FLAGS);
        }
        path += length;
        size -= length;
    }
    return descriptor_take(&folder);
}

bool at_path_open_from(AtPath *at, int base, Path path)
{
    const char *text = path.len ? (const char *)path.data : "";
    size_t end = path.len;
    while (end > 0 && text[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && text[start - 1] != '/')
        start--;

    errno = memchr(text, '\0', end) ? EINVAL : 0;
    if (end - start > NAME_MAX || path.len > PATH_BYTES_MAX)
        errno = ENAMETOOLONG;
    if (errno)
        return false;
    snprintf(at->name, sizeof at->name, "%.*s", end ? (int)(end - start) : 1,
             end ? text + start : ".");
    at_path_close(at);
    at->parent = folder_open(base, text, start);
    return at->parent >= 0;
}

bool at_path_open(AtPath *at, Path path, const char *verb, Failure *failure)
{
    if (path.len == 0)
        return failure_set(failure, AGENT__CODE__CODE_INVALID, "cannot %s an empty path", verb);
    scoped_fd root = open("/", FOLDER_FLAGS);
    return at_path_open_from(at, root, path) || path_fail(failure, verb, path);
}

void at_path_close(AtPath *at)
{
    descriptor_close(&at->parent);
}

bool path_fail(Failure *failure, const char *verb, Path path)
{
    return failure_from_errno(failure, "cannot %s '%.*s'", verb, PATH_TEXT(path));
}

void path_buffer_join(PathBuffer *buffer, Path name)
{
    Path *path = &buffer->path;
    if (name.len == 0)
        return;
    if (path->len + name.len + 1 > buffer->capacity) {
        buffer->capacity = 2 * (path->len + name.len + 1);
        path->data = allocated(realloc(path->data, buffer->capacity));
    }
    if (path->len > 0 && path->data[path->len - 1] != '/')
        path->data[path->len++] = '/';
    memcpy(path->data + path->len, name.data, name.len);
    path->len += name.len;
}

void path_buffer_clear(PathBuffer *buffer)
{
    free(buffer->path.data);
    *buffer = (PathBuffer){0};
}

Path path_from_text(const char *text)
{
    return (Path){strlen(text), (uint8_t *)text};
}

bool path_equal(Path first, Path second)
{
    return first.len == second.len &&
           (first.len == 0 || memcmp(first.data, second.data, first.len) == 0);
}

Path path_shorten(Path path)
{
    return (Path){MIN(path.len, NAME_MAX), path.data};
}
