/* Paths as the host sends them: bytes with no final NUL, and perhaps longer than PATH_MAX. */
#pragma once

#include <limits.h>

#include "guest-agent/core/failure.h"

typedef ProtobufCBinaryData Path;

enum {
    /* A path must fit in a message, with room for a second. */
    PATH_BYTES_MAX = 100 * 1000,
};

/* For "%.*s". */
#define PATH_TEXT(path) (int)(path).len, (path).len ? (const char *)(path).data : ""

/* A path as the *at() calls take it: an open parent folder, and the last name. */
typedef struct {
    int parent;
    char name[NAME_MAX + 1]; /* "." for the root */
} AtPath;

#define scoped_at_path __attribute__((cleanup(at_path_close))) AtPath
#define AT_PATH_INIT \
    { \
        .parent = -1 \
    }

/* `path` starts at the folder `base` even if it begins with a slash. Fails with errno set. */
bool at_path_open_from(AtPath *at, int base, Path path);

/* From the root. The failure reads "cannot `verb` 'path'". */
bool at_path_open(AtPath *at, Path path, const char *verb, Failure *failure);

void at_path_close(AtPath *at);

/* Fails with "cannot `verb` 'path'" and the text of errno. */
bool path_fail(Failure *failure, const char *verb, Path path);

/* A growing path. Empty when zeroed; free `data` with free(). */
typedef struct {
    Path path;
    size_t capacity;
} PathBuffer;

/* Appends `name`, after a slash unless either is empty or the path has one. */
void path_buffer_join(PathBuffer *buffer, Path name);
void path_buffer_clear(PathBuffer *buffer);

Path path_from_text(const char *text);
bool path_equal(Path first, Path second);

/* As much of a path as leaves room in a message for what follows it. */
Path path_shorten(Path path);
