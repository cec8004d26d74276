#include "cow-store/store/records.h"
#include "engine/core/core.h"
#include "engine/operations/audit/audit.h"
#include "engine/operations/bundles/bundles.h"
#include "engine/operations/bundles/evidence.h"
#include "snapshot/bundle/manifest.h"
#include "snapshot/content.h"

#define KINDS (KIND_ANY & ~KIND_VM)

/* Nearest first. */
static GPtrArray *list_ancestors(Engine *engine, Entry *entry)
{
    GPtrArray *ancestors = entry_array_new();
    while (ancestors->len < MANIFEST_MAX_ANCESTORS &&
           (entry = catalog_get(engine_catalog(engine), entry->parent)))
        g_ptr_array_add(ancestors, (void *)entry);
    return ancestors;
}

static void add_ancestor(GPtrArray *lineage, Entry *entry)
{
    Record__Ancestor ancestor = RECORD__ANCESTOR__INIT;
    ancestor.id = entry->id;
    ancestor.name = entry->name;
    ancestor.vm_name = entry->snapshot->vm_name;
    ancestor.created_unix_us = entry->created_unix_us;
    g_ptr_array_add(lineage, g_memdup2(&ancestor, sizeof ancestor));
}

/* Record__Ancestors that borrow from the entries. One that was imported brought its own. */
static GPtrArray *trace_lineage(const GPtrArray *ancestors)
{
    GPtrArray *lineage = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < ancestors->len; i++) {
        Entry *entry = ancestors->pdata[i];
        add_ancestor(lineage, entry);
        for (size_t j = 0; entry->evidence && j < entry->evidence->n_lineage; j++)
            g_ptr_array_add(lineage,
                            g_memdup2(entry->evidence->lineage[j], sizeof(Record__Ancestor)));
    }
    return lineage;
}

/* `*out` is empty where the entry has none. */
static bool store_record(Engine *engine, Entry *entry, EvidenceKind kind, Ingest *ingest, Tree *out,
                         GError **error)
{
    *out = tree_empty(0);
    g_autoptr(GError) cause = NULL;
    g_autoptr(AuditReader) reader =
        (kind == EVIDENCE_AUDIT ? engine_read_audit : engine_read_capture)(engine, entry->id,
                                                                           &cause);
    if (reader)
        return evidence_store(ingest, kind, reader, out, error);
    /* One that has just been removed is not found either, and may have had a record. */
    if (cause->code == TINE_ERROR_NOT_FOUND && engine_has_entry(engine, entry->id))
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

/* The trees of its evidence are committed, and kept by the ingest. */
static GBytes *make_manifest(Engine *engine, Entry *entry, Ingest *ingest, GError **error)
{
    /* What was imported goes on under the same hash. */
    if (entry->evidence)
        return g_bytes_new(entry->evidence->manifest.data, entry->evidence->manifest.len);

    Tree audit, capture;
    if (!store_record(engine, entry, EVIDENCE_AUDIT, ingest, &audit, error) ||
        !store_record(engine, entry, EVIDENCE_CAPTURE, ingest, &capture, error) ||
        (ingest_added_bytes(ingest) > 0 &&
         !records_commit(engine_store(engine), NULL, ingest, error)))
        return NULL;
    g_autoptr(GPtrArray) ancestors = list_ancestors(engine, entry);
    g_autoptr(GPtrArray) lineage = trace_lineage(ancestors);
    Record__Tree audit_record = tree_to_record(&audit), capture_record = tree_to_record(&capture);
    Record__Evidence evidence = RECORD__EVIDENCE__INIT;
    evidence.lineage = (Record__Ancestor **)lineage->pdata;
    evidence.n_lineage = MIN(lineage->len, MANIFEST_MAX_ANCESTORS);
    evidence.audit = audit.size_bytes > 0 ? &audit_record : NULL;
    evidence.capture = capture.size_bytes > 0 ? &capture_record : NULL;

    Traveller traveller;
    traveller_init(&traveller, entry);
    traveller.entry.evidence = &evidence;
    return entry_serialize(&traveller.entry);
}

Bundle *engine_export(Engine *engine, const char *reference, const char *base_reference,
                      PackWrite write, void *data, Task *task, GError **error)
{
    g_autoptr(Entry) entry = catalog_resolve(engine_catalog(engine), reference, KINDS, error);
    if (!entry)
        return NULL;
    bool has_base = text_or_null(base_reference) != NULL;
    g_autoptr(Entry) base =
        has_base ? catalog_resolve(engine_catalog(engine), base_reference, KINDS, error) : NULL;
    Store *store = engine_store(engine);
    g_autoptr(Ingest) ingest = ingest_new(store);
    g_autoptr(GBytes) manifest =
        base || !has_base ? make_manifest(engine, entry, ingest, error) : NULL;
    Bundle *bundle =
        manifest ? bundle_write(store, manifest, base, write, data, task, error) : NULL;
    if (!bundle)
        fail_context(error, "cannot export '%s'", entry->name);
    return bundle;
}
