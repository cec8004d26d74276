/* fgetxattr() and its kin refuse an O_PATH descriptor with EBADF. The calls that take a path are
 * then used on the descriptor's link in /proc, which leads to the file itself even if that is a
 * symlink. */
#include "guest-agent/inode/attributes.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

typedef struct {
    char text[sizeof "/proc/self/fd/-2147483648"];
} ProcPath;

static const char *proc_path(ProcPath *path, int fd)
{
    snprintf(path->text, sizeof path->text, "/proc/self/fd/%d", fd);
    return path->text;
}

bool attribute_reader_begin(AttributeReader *reader, int fd)
{
    ssize_t size = flistxattr(fd, reader->names, sizeof reader->names);
    if (size < 0 && errno == EBADF)
        size = listxattr(proc_path(&(ProcPath){0}, fd), reader->names, sizeof reader->names);
    reader->fd = fd;
    reader->names_size = size < 0 ? 0 : size;
    reader->next = 0;
    return size >= 0 || errno == ENOTSUP;
}

bool attribute_reader_next(AttributeReader *reader)
{
    while (reader->next < reader->names_size) {
        const char *name = reader->name = reader->names + reader->next;
        reader->next += strlen(name) + 1;
        ssize_t size = fgetxattr(reader->fd, name, reader->value, sizeof reader->value);
        if (size < 0 && errno == EBADF)
            size = getxattr(proc_path(&(ProcPath){0}, reader->fd), name, reader->value,
                            sizeof reader->value);
        reader->value_size = size < 0 ? 0 : size;
        if (size >= 0 || errno != ENODATA) /* or it was removed meanwhile */
            return size >= 0;
    }
    errno = 0;
    return false;
}

bool attribute_name_read(char name[XATTR_NAME_MAX + 1], const void *bytes, size_t size)
{
    if (size == 0 || size > XATTR_NAME_MAX || memchr(bytes, '\0', size))
        return false;
    *(char *)mempcpy(name, bytes, size) = '\0';
    return true;
}

bool attribute_set(int fd, const char *name, const void *value, size_t size)
{
    return fsetxattr(fd, name, value, size, 0) == 0 ||
           (errno == EBADF && setxattr(proc_path(&(ProcPath){0}, fd), name, value, size, 0) == 0);
}

bool attribute_remove(int fd, const char *name)
{
    return fremovexattr(fd, name) == 0 ||
           (errno == EBADF && removexattr(proc_path(&(ProcPath){0}, fd), name) == 0) ||
           errno == ENODATA || errno == ENOTSUP;
}
