/* Where Debian's packages come from, and how: learnt from the host's apt. */
#pragma once

#include "cow-store/base/task.h"

typedef struct {
    char *suite;
    /* These two may hold credentials, and must stay out of the image. */
    char *host_sources; /* a sources.list */
    char *settings;     /* an apt.conf */
    char *guest_sources;
} Mirrors;

void mirrors_free(Mirrors *mirrors);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mirrors, mirrors_free)

/* Chooses a source for the release, and for its updates and security fixes where the host lists
 * them. Blocks on the network. Leaves files in `directory`, an absolute path. */
Mirrors *mirrors_choose(const char *directory, Task *task, GError **error);

/* Fails if the host lists nothing that could be Debian's archive. Uses no network. */
bool mirrors_check(GError **error);

/* The address of each source that could be Debian's, and apt's settings for fetching. They may hold
 * credentials, and are empty on a host without apt. Uses no network. Free both. */
GStrv mirrors_list(char **settings, Task *task);
