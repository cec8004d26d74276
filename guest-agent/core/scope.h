/* Cleanup by scope. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "guest-agent/wire/memory.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Returns `*fd`, and leaves -1 in its place. */
static inline int descriptor_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* Closes `*fd` if it is open, and leaves errno alone. */
static inline void descriptor_close(int *fd)
{
    int reason = errno;
    if (*fd >= 0)
        close(descriptor_take(fd));
    errno = reason;
}

static inline void scope_free(void *pointer)
{
    free(*(void **)pointer);
}

static inline void scope_close_file(FILE **file)
{
    if (*file)
        fclose(*file);
}

static inline void scope_close_directory(DIR **directory)
{
    if (*directory)
        closedir(*directory);
}

#define scoped(function) __attribute__((cleanup(function)))
#define scoped_fd scoped(descriptor_close) int
#define scoped_file scoped(scope_close_file) FILE
#define scoped_directory scoped(scope_close_directory) DIR
#define scoped_memory scoped(scope_free)
