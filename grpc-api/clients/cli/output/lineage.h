/* The family tree of a home's images, snapshots and VMs. */
#pragma once

#include <glib.h>

#include "grpc-api/proto/tine/v1/vms.pb-c.h"

typedef struct Lineage Lineage;

/* `listing` must outlive the result. With a `focus`, the tree has only that, its ancestors and its
 * descendants; those of a VM are the snapshots taken of it, and theirs. */
Lineage *lineage_new(const Tine__V1__ListResponse *listing, const Tine__V1__Resource *focus);
void lineage_free(Lineage *lineage);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lineage, lineage_free)

/* Free with g_free(). */
char *lineage_draw(const Lineage *lineage);

/* Its Tine__V1__Resources, each after its parent. They belong to the lineage; the array does not.
 */
GPtrArray *lineage_list(const Lineage *lineage);
