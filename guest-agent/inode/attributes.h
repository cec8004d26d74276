/* Extended attributes. Each `fd` may have been opened with O_PATH, as a symlink's must be, but then
 * needs /proc. Failures leave errno set. */
#pragma once

#include <linux/limits.h>
#include <stdbool.h>
#include <stddef.h>

#define ATTRIBUTE_ACL "system.posix_acl_access"
#define ATTRIBUTE_DEFAULT_ACL "system.posix_acl_default"
#define ATTRIBUTE_CAPABILITY "security.capability"

/* It is large, so keep it off a small stack. */
typedef struct {
    /* The current attribute. */
    const char *name;
    char value[XATTR_SIZE_MAX];
    size_t value_size;

    /* Private. */
    int fd;
    char names[XATTR_LIST_MAX];
    size_t names_size;
    size_t next;
} AttributeReader;

/* A file system that has no attributes gives none. `fd` must stay open meanwhile. */
bool attribute_reader_begin(AttributeReader *reader, int fd);

/* Moves to the next attribute. At the end, returns false with errno 0. */
bool attribute_reader_next(AttributeReader *reader);

/* Makes a string of a name that was received. False if Linux would not take it for one. */
bool attribute_name_read(char name[XATTR_NAME_MAX + 1], const void *bytes, size_t size);

bool attribute_set(int fd, const char *name, const void *value, size_t size);

/* One that is not there counts as removed. */
bool attribute_remove(int fd, const char *name);
