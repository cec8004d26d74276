/* Writes a tree from a guest to the host's disk. Whatever the parts say, nothing is written, linked
 * or changed outside the destination, and no file gets a privilege: there are no setuid, setgid or
 * device files, and no extended attributes outside `user.`. Calls block. */
#pragma once

#include "cow-store/base/error.h"
#include "grpc-api/proto/tine/v1/files.pb-c.h"

typedef struct Extractor Extractor;

/* The tree's top becomes `path`. Its parent must exist, and its last name is never followed. If
 * that is ".", the top's content goes into a folder that keeps its own mode. */
Extractor *extractor_new(const char *path, GError **error);

/* The same, with `path` relative to a descriptor. */
Extractor *extractor_new_at(int folder, const char *path, GError **error);

/* Removes a file that has arrived only in part. */
void extractor_free(Extractor *extractor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Extractor, extractor_free)

/* Folders are merged. Anything else replaces what has its name, once it is whole, and an entry of
 * type OTHER is skipped. After a failure the extractor can only be freed. */
bool extractor_add(Extractor *extractor, const Tine__V1__TreePart *part, GError **error);

/* Says that the tree is complete, and so its last file too. */
bool extractor_finish(Extractor *extractor, GError **error);

/* How many extended attributes were refused or could not be set. `reason` describes the first, and
 * lasts as long as the extractor. */
uint64_t extractor_skipped_attributes(const Extractor *extractor, const char **reason);

/* Removes a partial file, and is safe in a signal handler. */
void extractor_remove_partial(Extractor *extractor);
