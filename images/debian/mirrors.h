/* Where Debian's packages come from, and how: from the setting debian-mirror, or else the host's
 * apt, or else mmdebstrap's default. `setting` is that setting's URLs, and may be NULL or empty. */
#pragma once

#include "cow-store/base/task.h"

typedef struct {
    /* These two may hold credentials, and must stay out of the image. */
    char *host_sources; /* a sources.list */
    char *settings;     /* an apt.conf */
    char *guest_sources;
} Mirrors;

void mirrors_free(Mirrors *mirrors);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mirrors, mirrors_free)

/* Chooses a source for the release, and for its updates and security fixes where there are any.
 * Blocks on the network. Leaves files in `directory`, an absolute path. */
Mirrors *mirrors_choose(const char *release, const char *setting, const char *directory, Task *task,
                        GError **error);

/* The addresses that an image may have been given, and those of the host's other sources that could
 * be Debian's, with apt's settings for fetching. They may hold credentials, and are empty on a host
 * without apt. Uses no network. Free both. */
GStrv mirrors_list(const char *release, const char *setting, char **settings, Task *task);
