#include "cow-store/base/fault.h"
#include "cow-store/base/id.h"
#include "engine/core/core.h"
#include "engine/operations/bundles/bundles.h"
#include "images/recipe.h"
#include "snapshot/bundle/envelope.h"
#include "snapshot/bundle/manifest.h"
#include "snapshot/label.h"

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
    Traveller traveller;
    traveller_init(&traveller, bundle->entry);
    traveller.entry.id = id;
    traveller.entry.name = name;
    g_autoptr(GPtrArray) labels = labels_inherit(bundle->entry, added);
    traveller.entry.labels = (Record__Label **)labels->pdata;
    traveller.entry.n_labels = labels->len;
    traveller.entry.evidence = &evidence;
    traveller.snapshot.added_bytes = traveller.image.added_bytes = traveller.recording.added_bytes =
        ingest_added_bytes(ingest);
    return fault_check("bundle.commit", error)
               ? catalog_commit_one(engine_catalog(engine), &traveller.entry, ingest, error)
               : NULL;
}

static Entry *take_in(Engine *engine, const Bundle *bundle, int fd, const BundleImport *options,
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
    g_autoptr(Claim) claim = catalog_claim(engine_catalog(engine), entry_kind(bundle->entry),
                                           name ?: bundle->entry->name, NULL, error);
    if (!claim)
        return NULL;
    g_autoptr(Entry) base = bundle->base ? find_base(engine, bundle, error) : NULL;
    g_autoptr(Ingest) ingest = ingest_new(engine_store(engine));
    if ((bundle->base && !base) ||
        !bundle_load(bundle, fd, engine_store(engine), ingest, task, error) ||
        !task_check(task, error))
        return NULL;
    return commit(engine, bundle, claim_name(claim, 0), options->labels, ingest, error);
}

static bool fail_import(bool verify_only, GError **error)
{
    return fail_context(error, "cannot %s the bundle", verify_only ? "verify" : "import");
}

bool engine_check_bundle_start(int fd, bool verify_only, uint64_t *size_bytes, GError **error)
{
    *size_bytes = *size_bytes < ENVELOPE_HEADER_BYTES ? ENVELOPE_HEADER_BYTES : 0;
    return *size_bytes > 0 || envelope_check_header(fd, error) || fail_import(verify_only, error);
}

Bundle *engine_import_bundle(Engine *engine, int fd, const BundleImport *options, Entry **made,
                             Task *task, GError **error)
{
    *made = NULL;
    g_autoptr(Bundle) bundle =
        labels_check(options->labels, error) ? bundle_verify(fd, task, error) : NULL;
    if (bundle && bundle_check_hash(bundle, options->expected_hash, error)) {
        if (!options->verify_only)
            *made = take_in(engine, bundle, fd, options, task, error);
        if (*made || options->verify_only)
            return g_steal_pointer(&bundle);
    }
    fail_import(options->verify_only, error);
    return NULL;
}
