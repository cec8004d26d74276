#include "guest-agent/core/text-file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "guest-agent/core/scope.h"

bool text_file_read(const char *path, char *text, size_t capacity)
{
    scoped_fd fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, text, capacity - 1);
    if (size < 0)
        return false;
    if (size > 0 && text[size - 1] == '\n')
        size--;
    text[size] = '\0';
    return true;
}

char *text_file_load(const char *path, size_t *size)
{
    scoped_fd fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return NULL;
    *size = status.st_size;
    char *text = calloc(*size + 1, 1);
    if (text && read(fd, text, *size) == status.st_size)
        return text;
    free(text);
    return NULL;
}

bool descriptor_write(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)data + done, size - done);
        if (written < 0)
            return false;
        done += written;
    }
    return true;
}

bool text_file_set(const char *path, const char *text)
{
    scoped_fd fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && descriptor_write(fd, text, strlen(text));
}

/* Truncating to nothing first, or renaming over the file, would make ext4 start a write to disk. */
bool text_file_write(const char *path, const char *text)
{
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644);
    size_t size = strlen(text);
    return fd >= 0 && descriptor_write(fd, text, size) &&
           (lseek(fd, 0, SEEK_END) == (off_t)size || ftruncate(fd, (off_t)size) == 0);
}

char *kernel_option(const char *name, const char *fallback)
{
    char line[4096] = "";
    text_file_read("/proc/cmdline", line, sizeof line);

    const char *value = fallback;
    size_t length = strlen(name);
    for (char *rest = line, *word; (word = strsep(&rest, " "));)
        if (strncmp(word, name, length) == 0 && word[length] == '=')
            value = word + length + 1;
    return value ? allocated(strdup(value)) : NULL;
}
