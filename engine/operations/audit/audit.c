/* Finds the audit record that a reference means. A VM's record is in the home's audit folder. What
 * came in a bundle stays in the store, as the trees of its entry's `evidence`, and never joins the
 * records of this home's VMs. In such a tree, each batch of events has its length before it. */
#include "engine/operations/audit/audit.h"

#include "cow-store/base/id.h"
#include "engine/core/core.h"
#include "snapshot/content.h"
#include "snapshot/name.h"

enum {
    MAX_BYTES = 1 << 30,
    MAX_PIECE_BYTES = 4 << 20,
};

/* Records in the store */

static bool store_all(Ingest *ingest, AuditPart part, AuditReader *reader, Tree *out,
                      GError **error)
{
    g_autoptr(GByteArray) all = g_byte_array_new();
    for (;;) {
        g_autoptr(GByteArray) piece = g_byte_array_new();
        if (!reader->read(reader, piece, error))
            return false;
        if (piece->len == 0)
            return tree_from_bytes(ingest, all->data, all->len, out, error);
        uint32_t length = GUINT32_TO_LE(piece->len);
        if (part == AUDIT_PART_EVENTS)
            g_byte_array_append(all, (const uint8_t *)&length, sizeof length);
        g_byte_array_append(all, piece->data, piece->len);
        if (all->len > MAX_BYTES)
            return fail(error, TINE_ERROR_EXHAUSTED, "its audit record is larger than 1 GiB");
    }
}

typedef struct {
    AuditReader reader;
    Store *store;
    AuditPart part;
    Tree tree;
    Pin *pin;
    uint64_t offset;
} ImportedReader;

static bool read_next(ImportedReader *imported, void *out, size_t size, GError **error)
{
    imported->offset += size;
    return tree_read(imported->store, &imported->tree, out, size, imported->offset - size, error);
}

static bool imported_reader_read(AuditReader *reader, GByteArray *piece, GError **error)
{
    ImportedReader *imported = (ImportedReader *)reader;
    uint64_t left = imported->tree.size_bytes - imported->offset;
    uint32_t length = MIN(left, AUDIT_PIECE_BYTES);
    if (left > 0 && imported->part == AUDIT_PART_EVENTS) {
        if (left > sizeof length && !read_next(imported, &length, sizeof length, error))
            return false;
        length = GUINT32_FROM_LE(length);
        if (length == 0 || length > MAX_PIECE_BYTES || sizeof length + length > left)
            return fail(error, TINE_ERROR_DAMAGED, "the audit record of its bundle is malformed");
    }
    g_byte_array_set_size(piece, length);
    return read_next(imported, piece->data, length, error);
}

static void imported_reader_free(AuditReader *reader)
{
    pin_free(((ImportedReader *)reader)->pin);
    g_free(reader);
}

static AuditReader *imported_reader_new(Store *store, Entry *entry, AuditPart part, GError **error)
{
    const Record__Tree *record =
        part == AUDIT_PART_EVENTS ? entry->evidence->audit : entry->evidence->capture;
    if (!record && part == AUDIT_PART_CAPTURE) {
        fail(error, TINE_ERROR_NOT_FOUND, "its bundle brought no packets");
        return NULL;
    }
    ImportedReader *imported = g_new(ImportedReader, 1);
    *imported = (ImportedReader){
        .reader = {imported_reader_read, imported_reader_free},
        .store = store,
        .part = part,
        .tree = record ? tree_from_record(record) : tree_empty(0),
    };
    imported->pin = pin_new(store, &imported->tree, 1);
    return &imported->reader;
}

/* References */

/* Which VM's record a reference means, and how much of it: a snapshot's ends where it was taken. */
typedef struct {
    char *vm_id;
    uint64_t position;
    int64_t until_unix_us;
    bool captures;
} AuditScope;

static void scope_clear(AuditScope *scope)
{
    g_free(scope->vm_id);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AuditScope, scope_clear)

static void scope_set_from_recording(AuditScope *scope, Entry *entry)
{
    scope->captures = entry->recording->pcap;
    scope->vm_id = g_strdup(entry->recording->vm_id);
    scope->position = entry->recording->audit_position;
}

static void scope_set_from_entry(AuditScope *scope, Entry *entry)
{
    if (entry_kind(entry) == KIND_RECORDING) {
        scope_set_from_recording(scope, entry);
        return;
    }
    bool is_vm = entry_kind(entry) == KIND_VM;
    const Record__Policy *policy = is_vm ? entry->vm->policy : entry->snapshot->policy;
    scope->captures = policy && policy->pcap;
    scope->vm_id = g_strdup(is_vm ? entry->id : entry->snapshot->vm_id);
    if (!is_vm) {
        scope->position = entry->snapshot->audit_position;
        scope->until_unix_us = entry->created_unix_us;
    }
}

/* Looks among removed VMs in the order that the catalog uses: an id, then a name, then a prefix.
 * `prefix_match` is what the catalog found by a prefix, if anything. Finding nothing is no failure.
 */
static bool scope_find_removed(AuditScope *scope, Audit *audit, const char *text,
                               Entry *prefix_match, GError **error)
{
    g_auto(GStrv) ids = audit_find_ids(audit, text);
    size_t count = strlen(text) >= MIN_ID_PREFIX_LENGTH ? g_strv_length(ids) : 0;
    bool is_whole_id = count == 1 && id_is_valid(text);
    scope->vm_id = is_whole_id ? g_strdup(text) : audit_find_name(audit, text);
    if (scope->vm_id || count == 0)
        return true;
    count += prefix_match && !g_strv_contains((const char *const *)ids, prefix_match->id);
    if (count > 1)
        return fail(error, TINE_ERROR_INVALID,
                    "%zu ids begin with '%s', counting removed VMs; give more of the id", count,
                    text);
    scope->vm_id = prefix_match ? NULL : g_strdup(ids[0]);
    return true;
}

static bool scope_resolve(AuditScope *scope, Engine *engine, const char *reference, GError **error)
{
    *scope = (AuditScope){.position = UINT64_MAX, .until_unix_us = INT64_MAX};
    g_autoptr(GError) cause = NULL;
    g_autoptr(Entry) entry =
        catalog_resolve(engine_catalog(engine), reference, KIND_ANY & ~KIND_IMAGE, &cause);
    const char *text = reference ? reference : "";
    bool may_be_vm = reference_take_kind(&text) & KIND_VM;
    bool may_be_removed = entry ? !g_str_equal(entry->name, text) && !g_str_equal(entry->id, text)
                                : cause->code == TINE_ERROR_NOT_FOUND;
    if (may_be_vm && may_be_removed &&
        !scope_find_removed(scope, home_audit(engine_home(engine)), text, entry, error))
        return false;

    if (!scope->vm_id && entry)
        scope_set_from_entry(scope, entry);
    if (!scope->vm_id)
        g_propagate_error(error, g_steal_pointer(&cause));
    return scope->vm_id != NULL;
}

/* NULL unless the reference means something that came in a bundle. */
static Entry *find_imported(Engine *engine, const char *reference)
{
    g_autoptr(Entry) entry =
        catalog_resolve(engine_catalog(engine), reference, KIND_ANY & ~KIND_IMAGE, NULL);
    return entry && entry->evidence ? g_steal_pointer(&entry) : NULL;
}

AuditReader *engine_read_audit(Engine *engine, const char *reference, GError **error)
{
    g_autoptr(Entry) imported = find_imported(engine, reference);
    if (imported)
        return imported_reader_new(engine_store(engine), imported, AUDIT_PART_EVENTS, error);
    g_auto(AuditScope) scope = {0};
    if (!scope_resolve(&scope, engine, reference, error))
        return NULL;
    return audit_read_events(home_audit(engine_home(engine)), scope.vm_id, scope.position, error);
}

AuditReader *engine_read_capture(Engine *engine, const char *reference, GError **error)
{
    g_autoptr(Entry) imported = find_imported(engine, reference);
    if (imported)
        return imported_reader_new(engine_store(engine), imported, AUDIT_PART_CAPTURE, error);
    g_auto(AuditScope) scope = {0};
    if (!scope_resolve(&scope, engine, reference, error))
        return NULL;
    AuditReader *reader = audit_read_capture(home_audit(engine_home(engine)), scope.vm_id,
                                             scope.until_unix_us, scope.captures, error);
    if (!reader)
        fail_context(error, "cannot read the capture of '%s'", reference);
    return reader;
}

AuditWatch *engine_watch_audit(Engine *engine, const char *reference, GSourceFunc ready, void *data,
                               GError **error)
{
    if (!reference || !*reference)
        return audit_watch(home_audit(engine_home(engine)), NULL, ready, data);
    g_autoptr(Entry) entry = catalog_resolve(engine_catalog(engine), reference, KIND_VM, error);
    return entry ? audit_watch(home_audit(engine_home(engine)), entry->id, ready, data) : NULL;
}

GBytes *engine_list_denials(Engine *engine, const char *reference, uint64_t process_id,
                            GError **error)
{
    g_autoptr(Entry) entry = catalog_resolve(engine_catalog(engine), reference, KIND_VM, error);
    return entry ? audit_denials(home_audit(engine_home(engine)), entry->id, process_id) : NULL;
}

bool engine_store_audit(Engine *engine, Entry *entry, AuditPart part, Ingest *ingest, Tree *out,
                        GError **error)
{
    *out = tree_empty(0);
    g_autoptr(GError) cause = NULL;
    g_autoptr(AuditReader) reader =
        (part == AUDIT_PART_EVENTS ? engine_read_audit : engine_read_capture)(engine, entry->id,
                                                                              &cause);
    if (reader)
        return store_all(ingest, part, reader, out, error);
    /* One that has just been removed is not found either, and may have had a record. */
    if (cause->code == TINE_ERROR_NOT_FOUND && engine_has_entry(engine, entry->id))
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}
