/* The catalog's side of bundles. snapshot/bundle/ reads and writes the files. */
#include "engine/operations/bundles/bundles.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/id.h"
#include "cow-store/store/records.h"
#include "engine/core/core.h"
#include "engine/operations/audit/audit.h"
#include "images/recipes/recipe.h"
#include "snapshot/bundle/manifest.h"
#include "snapshot/bundle/stream.h"
#include "snapshot/content.h"
#include "snapshot/label.h"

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

/* The trees of its evidence are committed, and kept by the ingest. */
static GBytes *make_manifest(Engine *engine, Entry *entry, Ingest *ingest, GError **error)
{
    /* What was imported goes on under the same hash. */
    if (entry->evidence)
        return g_bytes_new(entry->evidence->manifest.data, entry->evidence->manifest.len);

    Tree audit, capture;
    if (!engine_store_audit(engine, entry, AUDIT_PART_EVENTS, ingest, &audit, error) ||
        !engine_store_audit(engine, entry, AUDIT_PART_CAPTURE, ingest, &capture, error) ||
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

    PortableEntry portable;
    portable_entry_init(&portable, entry);
    portable.entry.evidence = &evidence;
    return entry_serialize(&portable.entry);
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

/* Importing */

/* A base is known by its content, whatever its name is here. */
static Entry *find_base(Engine *engine, const Bundle *bundle, GError **error)
{
    g_autoptr(GPtrArray) entries = catalog_list(engine_catalog(engine), KIND_ANY & ~KIND_VM);
    for (size_t i = 0; i < entries->len; i++)
        if (bundle_fits_base(bundle, entries->pdata[i]))
            return entry_ref(entries->pdata[i]);
    fail(error, TINE_ERROR_WRONG_STATE,
         "it leaves out what the sender's '%s' holds, which this home lacks; import that first",
         bundle->base->name);
    return NULL;
}

static Entry *commit(Engine *engine, const Bundle *bundle, char *name, GHashTable *added,
                     Ingest *ingest, GError **error)
{
    Record__Evidence evidence = *bundle->entry->evidence;
    evidence.manifest.data = (uint8_t *)g_bytes_get_data(bundle->manifest, &evidence.manifest.len);
    g_autofree char *id = id_generate();
    PortableEntry portable;
    portable_entry_init(&portable, bundle->entry);
    portable.entry.id = id;
    portable.entry.name = name;
    g_autoptr(GPtrArray) labels = labels_inherit(bundle->entry, added);
    portable.entry.labels = (Record__Label **)labels->pdata;
    portable.entry.n_labels = labels->len;
    portable.entry.evidence = &evidence;
    portable.snapshot.added_bytes = portable.image.added_bytes = portable.recording.added_bytes =
        ingest_added_bytes(ingest);
    return fault_check("bundle.commit", error)
               ? catalog_commit_one(engine_catalog(engine), &portable.entry, ingest, error)
               : NULL;
}

static Entry *import(Engine *engine, const Bundle *bundle, int fd, const BundleImport *options,
                     Task *task, GError **error)
{
    const char *name = text_or_null(options->name);
    /* The engine trusts those images, and boots the kernel of `base` for its own work. */
    if (!name && recipe_find(bundle->entry->name)) {
        fail(error, TINE_ERROR_EXISTS,
             "'%s' is the name of a built-in image; give another with --name, or that one if you "
             "trust the bundle in its place",
             bundle->entry->name);
        return NULL;
    }
    g_autoptr(NameReservation) reserved =
        catalog_reserve_name(engine_catalog(engine), entry_kind(bundle->entry),
                             name ?: bundle->entry->name, NULL, error);
    if (!reserved)
        return NULL;
    g_autoptr(Entry) base = bundle->base ? find_base(engine, bundle, error) : NULL;
    g_autoptr(Ingest) ingest = ingest_new(engine_store(engine));
    if ((bundle->base && !base) ||
        !bundle_load(bundle, fd, engine_store(engine), ingest, task, error) ||
        !task_check(task, error))
        return NULL;
    return commit(engine, bundle, name_reservation_get(reserved, 0), options->labels, ingest,
                  error);
}

static bool fail_import(bool verify_only, GError **error)
{
    return fail_context(error, "cannot %s the bundle", verify_only ? "verify" : "import");
}

bool engine_check_bundle_start(int fd, bool verify_only, uint64_t *size_bytes, GError **error)
{
    *size_bytes = *size_bytes < BUNDLE_HEADER_BYTES ? BUNDLE_HEADER_BYTES : 0;
    return *size_bytes > 0 || bundle_check_header(fd, error) || fail_import(verify_only, error);
}

Bundle *engine_import_bundle(Engine *engine, int fd, const BundleImport *options, Entry **made,
                             Task *task, GError **error)
{
    *made = NULL;
    g_autoptr(Bundle) bundle =
        labels_check(options->labels, error) ? bundle_verify(fd, task, error) : NULL;
    if (bundle && bundle_check_hash(bundle, options->expected_hash, error)) {
        if (!options->verify_only)
            *made = import(engine, bundle, fd, options, task, error);
        if (*made || options->verify_only)
            return g_steal_pointer(&bundle);
    }
    fail_import(options->verify_only, error);
    return NULL;
}
