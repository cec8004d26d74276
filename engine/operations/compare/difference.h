/* What differs between two scenes. Calls block. Results borrow from the scenes. */
#pragma once

#include "engine/operations/compare/scene.h"

/* Two ListedFiles, ListedAttributes, ListedProcesses or ListedPorts. One is NULL for what was added
 * or removed. */
typedef struct {
    const void *before;
    const void *after;
    bool content_differs; /* of two regular files */
} Change;

/* The size of the pages that differ between any two trees. The smaller goes on with zeros. */
bool pages_compare(Store *store, const Tree *before, const Tree *after, uint64_t *bytes, Task *task,
                   GError **error);

/* Changes of type, content, target, device, mode, owner or extended attributes, in the listings'
 * order. Times count for nothing, either as a change or as a sign that there is none. */
GArray *files_compare(const Scene *before, const Scene *after, Task *task, GError **error);

/* The Changes to the extended attributes of a file, which one side may lack. */
GArray *attributes_compare(const ListedFile *before, const ListedFile *after);

/* The Changes for what only one of two sorted arrays has. */
GArray *members_compare(const GPtrArray *before, const GPtrArray *after, GCompareFunc compare);
