/* From a reference to the audit record that it means. */
#include "engine/operations/audit/audit.h"

#include "cow-store/base/id.h"
#include "engine/core/core.h"
#include "engine/operations/bundles/evidence.h"
#include "snapshot/name.h"

/* A VM, as far as a snapshot of it if there is one. */
typedef struct {
    char *vm_id;
    uint64_t position;
    int64_t until_unix_us;
    bool captures;
} Subject;

static void subject_clear(Subject *subject)
{
    g_free(subject->vm_id);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Subject, subject_clear)

static void subject_take_recording(Subject *subject, Entry *entry)
{
    subject->captures = entry->recording->pcap;
    subject->vm_id = g_strdup(entry->recording->vm_id);
    subject->position = entry->recording->audit_position;
}

static void subject_take_entry(Subject *subject, Entry *entry)
{
    if (entry_kind(entry) == KIND_RECORDING) {
        subject_take_recording(subject, entry);
        return;
    }
    bool is_vm = entry_kind(entry) == KIND_VM;
    const Record__Policy *policy = is_vm ? entry->vm->policy : entry->snapshot->policy;
    subject->captures = policy && policy->pcap;
    subject->vm_id = g_strdup(is_vm ? entry->id : entry->snapshot->vm_id);
    if (!is_vm) {
        subject->position = entry->snapshot->audit_position;
        subject->until_unix_us = entry->created_unix_us;
    }
}

/* Looks among removed VMs, as the catalog does among the rest: an id, then a name, then a prefix.
 * `rival` is what the catalog found by a prefix, if anything. Finding nothing is no failure. */
static bool subject_find_removed(Subject *subject, Audit *audit, const char *text, Entry *rival,
                                 GError **error)
{
    g_auto(GStrv) ids = audit_find_ids(audit, text);
    size_t count = strlen(text) >= MIN_ID_PREFIX_LENGTH ? g_strv_length(ids) : 0;
    bool is_whole_id = count == 1 && id_is_valid(text);
    subject->vm_id = is_whole_id ? g_strdup(text) : audit_find_name(audit, text);
    if (subject->vm_id || count == 0)
        return true;
    count += rival && !g_strv_contains((const char *const *)ids, rival->id);
    if (count > 1)
        return fail(error, TINE_ERROR_INVALID,
                    "%zu ids begin with '%s', counting removed VMs; give more of the id", count,
                    text);
    subject->vm_id = rival ? NULL : g_strdup(ids[0]);
    return true;
}

static bool subject_resolve(Subject *subject, Engine *engine, const char *reference, GError **error)
{
    *subject = (Subject){.position = UINT64_MAX, .until_unix_us = INT64_MAX};
    g_autoptr(GError) cause = NULL;
    g_autoptr(Entry) entry =
        catalog_resolve(engine_catalog(engine), reference, KIND_ANY & ~KIND_IMAGE, &cause);
    const char *text = reference ? reference : "";
    bool may_be_vm = reference_take_kind(&text) & KIND_VM;
    bool is_open = entry ? !g_str_equal(entry->name, text) && !g_str_equal(entry->id, text)
                         : cause->code == TINE_ERROR_NOT_FOUND;
    if (may_be_vm && is_open &&
        !subject_find_removed(subject, home_audit(engine_home(engine)), text, entry, error))
        return false;

    if (!subject->vm_id && entry)
        subject_take_entry(subject, entry);
    if (!subject->vm_id)
        g_propagate_error(error, g_steal_pointer(&cause));
    return subject->vm_id != NULL;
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
        return evidence_read(engine_store(engine), imported, EVIDENCE_AUDIT, error);
    g_auto(Subject) subject = {0};
    if (!subject_resolve(&subject, engine, reference, error))
        return NULL;
    return audit_read_events(home_audit(engine_home(engine)), subject.vm_id, subject.position,
                             error);
}

AuditReader *engine_read_capture(Engine *engine, const char *reference, GError **error)
{
    g_autoptr(Entry) imported = find_imported(engine, reference);
    if (imported)
        return evidence_read(engine_store(engine), imported, EVIDENCE_CAPTURE, error);
    g_auto(Subject) subject = {0};
    if (!subject_resolve(&subject, engine, reference, error))
        return NULL;
    AuditReader *reader = audit_read_capture(home_audit(engine_home(engine)), subject.vm_id,
                                             subject.until_unix_us, subject.captures, error);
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
