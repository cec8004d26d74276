/* A path of any length, as its parent folder and its last name, for the *at() calls. */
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

typedef struct {
    int parent;
    char name[NAME_MAX + 1]; /* "." for the root */
} Place;

#define scoped_place __attribute__((cleanup(place_close))) Place
#define PLACE_INIT \
    { \
        .parent = -1 \
    }

/* `path` starts at the folder `base` even if it begins with a slash. Fails with errno set. */
bool place_open_at(Place *place, int base, Path path);

/* From the root. The failure reads "cannot `verb` 'path'". */
bool place_open(Place *place, Path path, const char *verb, Failure *failure);

void place_close(Place *place);

/* Fails with errno, in the same words. */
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
