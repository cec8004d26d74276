#include "grpc-api/server/bundles/summary.h"

#include "grpc-api/server/resource.h"
#include "grpc-api/transport/message.h"

static Tine__V1__BundlePart *part_to_api(const EntryPart *record)
{
    Tine__V1__BundlePart *part = message_new(&tine__v1__bundle_part__descriptor);
    part->name = g_strdup(record->name);
    part->size_bytes = record->tree.size_bytes;
    return part;
}

static Tine__V1__Ancestor *ancestor_to_api(const Record__Ancestor *record)
{
    Tine__V1__Ancestor *ancestor = message_new(&tine__v1__ancestor__descriptor);
    ancestor->id = text_to_api(record->id);
    ancestor->name = text_to_api(record->name);
    ancestor->vm = text_to_api(record->vm_name);
    ancestor->created_unix_ms = record->created_unix_us / 1000;
    return ancestor;
}

Tine__V1__Bundle *bundle_to_api(const Bundle *bundle)
{
    Tine__V1__Bundle *summary = message_new(&tine__v1__bundle__descriptor);
    summary->root_hash = page_id_to_text(&bundle->root_hash);
    summary->content = resource_to_api(bundle->entry);
    summary->base_name = text_to_api(bundle->base ? bundle->base->name : "");
    summary->size_bytes = bundle->size_bytes;

    g_autoptr(GArray) parts = entry_list_parts(bundle->entry);
    summary->n_parts = parts->len;
    summary->parts = g_new(Tine__V1__BundlePart *, parts->len);
    for (size_t i = 0; i < parts->len; i++)
        summary->parts[i] = part_to_api(&g_array_index(parts, EntryPart, i));

    const Record__Evidence *evidence = bundle->entry->evidence;
    summary->n_lineage = evidence->n_lineage;
    summary->lineage = g_new(Tine__V1__Ancestor *, evidence->n_lineage);
    for (size_t i = 0; i < evidence->n_lineage; i++)
        summary->lineage[i] = ancestor_to_api(evidence->lineage[i]);
    return summary;
}
