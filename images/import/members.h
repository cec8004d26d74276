/* The files of an OCI layout or a `docker save` archive, by name. Calls block. */
#pragma once

#include "images/rootfs/decoder.h"

typedef struct Members Members;

/* Indexes an uncompressed tar archive. `*members` is NULL if it holds no container image. */
bool members_index(int fd, Members **members, GError **error);

/* A layout that skopeo has made. */
Members *members_of_folder(const char *path);

void members_free(Members *members);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Members, members_free)

bool members_have(Members *members, const char *name);

/* A link is followed only to another member. The slice lasts until the next call. */
bool members_find(Members *members, const char *name, Slice *slice, GError **error);
