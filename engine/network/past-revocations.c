#include "engine/network/past-revocations.h"

#include "engine/audit/items.pb-c.h"
#include "engine/audit/reader.h"

enum {
    /* A detail that is as long as this has been cut short. */
    DETAIL_BYTES_MAX = 4096,
};

/* A VM's whole policy from some time on. */
typedef struct {
    int64_t unix_us;
    GStrv words;
} Change;

typedef struct {
    Catalog *catalog;
    Audit *audit;
    GHashTable *changes; /* a VM's id -> GArray of Change */
} Review;

static void change_clear(void *data)
{
    g_strfreev(((Change *)data)->words);
}

static void changes_add(GArray *changes, const char *vm_id, const GByteArray *piece)
{
    Audit__Events *events = audit__events__unpack(NULL, piece->len, piece->data);
    for (size_t i = 0; events && i < events->n_events; i++) {
        const Audit__Event *event = events->events[i];
        if (event->kind_case != AUDIT__EVENT__KIND_LIFECYCLE || !g_str_equal(event->vm_id, vm_id) ||
            !g_str_equal(event->lifecycle->action, "policy_changed") ||
            strlen(event->lifecycle->detail) >= DETAIL_BYTES_MAX)
            continue;
        Change change = {event->unix_us, g_strsplit(event->lifecycle->detail, " ", -1)};
        g_array_append_val(changes, change);
    }
    audit__events__free_unpacked(events, NULL);
}

static GArray *changes_read(Audit *audit, const char *vm_id)
{
    GArray *changes = g_array_new(false, false, sizeof(Change));
    g_array_set_clear_func(changes, change_clear);
    g_autoptr(GError) error = NULL;
    g_autoptr(AuditReader) reader = audit_read_events(audit, vm_id, UINT64_MAX, &error);
    g_autoptr(GByteArray) piece = g_byte_array_new();
    while (reader && reader->read(reader, piece, &error) && piece->len > 0) {
        changes_add(changes, vm_id, piece);
        g_byte_array_set_size(piece, 0);
    }
    if (error)
        g_warning("cannot tell all that was revoked from the VM %s: %s", vm_id, error->message);
    return changes;
}

static bool was_never_revoked(const Record__Entry *snapshot, const char *clause, void *data)
{
    Review *review = data;
    char *vm_id = snapshot->snapshot->vm_id;
    g_autoptr(Entry) vm = catalog_get(review->catalog, vm_id);
    if (vm && entry_kind(vm) == KIND_VM && !policy_record_has(vm->vm->policy, clause))
        return false;

    if (!g_hash_table_contains(review->changes, vm_id))
        g_hash_table_insert(review->changes, g_strdup(vm_id), changes_read(review->audit, vm_id));
    const GArray *changes = g_hash_table_lookup(review->changes, vm_id);
    for (unsigned i = 0; i < changes->len; i++) {
        const Change *change = &g_array_index(changes, Change, i);
        if (change->unix_us > snapshot->created_unix_us &&
            !g_strv_contains((const char *const *)change->words, clause))
            return false;
    }
    return true;
}

void past_revocations_apply(Catalog *catalog, Audit *audit)
{
    g_autoptr(GHashTable) changes =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);
    g_autoptr(GError) error = NULL;
    if (!catalog_review_policies(catalog, was_never_revoked, &(Review){catalog, audit, changes},
                                 &error))
        g_message("cannot store the policies of older snapshots: %s", error->message);
}
