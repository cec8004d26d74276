/* The two ends of a copy, and the rules of `docker cp` that say where it lands. No I/O. */
#pragma once

#include "cow-store/base/error.h"

typedef struct {
    const char *text; /* as it was typed */
    char *vm;         /* NULL on the host */
    const char *path;
} Location;

/* "REF:PATH", or a path of the host. One that begins with "." or has a "/" before its first colon
 * is the host's, unless that is the "/" of "vm/" or "snapshot/". `text` must outlive the result. */
Location location_parse(const char *text);
void location_clear(Location *location);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Location, location_clear)

typedef enum {
    FOUND_NOTHING,
    FOUND_FOLDER,
    FOUND_OTHER,
} Found;

/* The path that the source's top becomes, which ends in "/." where only its content is copied into
 * a folder that exists. Free with g_free(). */
char *location_target(const Location *source, Found at_source, const Location *destination,
                      Found at_destination, GError **error);
