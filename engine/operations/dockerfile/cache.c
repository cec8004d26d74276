/* A key stands on the content of the disk before its step, and not on the key before it. So when a
 * step runs again and gives another disk, nothing that was built on the old one is used. */
#include "engine/operations/dockerfile/cache.h"

#include <inttypes.h>

#include "cow-store/base/id.h"
#include "engine/core/draft.h"
#include "snapshot/name.h"

enum {
    MAX_INSTRUCTION_CHARACTERS = 1000
};

char *step_cache_key(const Tree *disk, const Step *step, const Selection *selection, Task *task,
                     GError **error)
{
    g_autofree char *root = page_id_to_text(&disk->root);
    g_autofree char *identity = step_identify(step);
    g_autofree char *text = g_strdup_printf("%s %" PRIu64 " %s", root, disk->size_bytes, identity);
    g_autoptr(GChecksum) digest = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(digest, (const uint8_t *)text, -1);
    if (selection && !selection_digest(selection, digest, task, error))
        return NULL;
    return g_strdup(g_checksum_get_string(digest));
}

Entry *step_cache_find(Engine *engine, const char *key)
{
    g_autoptr(GPtrArray) snapshots = catalog_list(engine_catalog(engine), KIND_SNAPSHOT);
    for (size_t i = snapshots->len; i-- > 0;)
        if (g_str_equal(((Entry *)snapshots->pdata[i])->snapshot->build_key, key))
            return entry_ref(snapshots->pdata[i]);
    return NULL;
}

Entry *step_cache_add(Engine *engine, const StepResult *result, GError **error)
{
    g_autofree char *stem = name_join(result->image_name ?: "image", "step");
    g_autoptr(Claim) name = catalog_claim(engine_catalog(engine), KIND_SNAPSHOT, NULL, stem, error);
    if (!name)
        return NULL;
    const char *text = result->step->text;
    g_autofree char *instruction =
        g_utf8_substring(text, 0, MIN(g_utf8_strlen(text, -1), MAX_INSTRUCTION_CHARACTERS));

    const Content content = {.disk = result->disk};
    ContentDraft content_draft;
    Record__Snapshot snapshot = RECORD__SNAPSHOT__INIT;
    snapshot.profile = (Record__Profile *)result->profile;
    snapshot.content = content_to_record(&content, &content_draft);
    snapshot.automatic = true;
    snapshot.needs_identity = true;
    snapshot.added_bytes = ingest_added_bytes(result->ingest);
    snapshot.build_key = (char *)result->key;
    snapshot.instruction = instruction;

    g_autofree char *id = id_generate();
    Record__Entry entry = entry_draft(id, claim_name(name, 0), NULL);
    entry_draft_inherit_image(&entry, result->previous);
    if (entry_kind(result->previous) == KIND_SNAPSHOT)
        entry.parent = result->previous->id;
    entry.kind_case = RECORD__ENTRY__KIND_SNAPSHOT;
    entry.snapshot = &snapshot;
    return catalog_commit_one(engine_catalog(engine), &entry, result->ingest, error);
}
