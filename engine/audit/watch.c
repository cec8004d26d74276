#include "engine/audit/watch.h"

#include "engine/audit/audit-private.h"

enum {
    BACKLOG_BYTES = 1024 * 1024,
    /* Less, so that a guest's flood leaves room for lifecycle and commands. */
    GUEST_BACKLOG_BYTES = BACKLOG_BYTES / 2,
};

struct AuditWatch {
    GSource source;
    Audit *audit;
    char *vm_id;

    /* Under the audit's mutex. */
    GByteArray *backlog;
    uint64_t missed;
};

static gboolean watch_dispatch(GSource *source, GSourceFunc ready, void *data)
{
    g_source_set_ready_time(source, -1);
    return ready(data);
}

AuditWatch *audit_watch(Audit *audit, const char *vm_id, GSourceFunc ready, void *data)
{
    static GSourceFuncs functions = {.dispatch = watch_dispatch};
    AuditWatch *watch = (AuditWatch *)g_source_new(&functions, sizeof *watch);
    watch->audit = g_atomic_rc_box_acquire(audit);
    watch->vm_id = g_strdup(vm_id);
    watch->backlog = g_byte_array_new();
    g_source_set_callback(&watch->source, ready, data, NULL);
    g_source_attach(&watch->source, audit->loop);
    LOCK_SCOPE(&audit->mutex);
    audit->watches = g_list_prepend(audit->watches, watch);
    return watch;
}

void audit_watch_free(AuditWatch *watch)
{
    Audit *audit = watch->audit;
    pthread_mutex_lock(&audit->mutex);
    audit->watches = g_list_remove(audit->watches, watch);
    pthread_mutex_unlock(&audit->mutex);
    g_byte_array_unref(watch->backlog);
    g_free(watch->vm_id);
    g_source_destroy(&watch->source);
    g_source_unref(&watch->source);
    audit_release(audit);
}

static void watch_admit_missed(AuditWatch *watch)
{
    if (watch->missed == 0)
        return;
    const Audit__Gap gap = gap_make(AUDIT__GAP_CAUSE__GAP_CAUSE_MISSED, watch->missed, "events");
    const Audit__Event event = event_wrap(&gap.base);
    events_add(watch->backlog, &event);
    watch->missed = 0;
}

void watches_offer(Audit *audit, const Audit__Event *event, bool from_guest)
{
    for (GList *each = audit->watches; each; each = each->next) {
        AuditWatch *watch = each->data;
        if (watch->vm_id && !g_str_equal(watch->vm_id, event->vm_id))
            continue;
        if (watch->backlog->len >= (from_guest ? GUEST_BACKLOG_BYTES : BACKLOG_BYTES)) {
            watch->missed++;
            continue;
        }
        if (watch->backlog->len == 0)
            g_source_set_ready_time(&watch->source, 0);
        watch_admit_missed(watch);
        events_add(watch->backlog, event);
    }
}

GBytes *audit_watch_take(AuditWatch *watch)
{
    LOCK_SCOPE(&watch->audit->mutex);
    watch_admit_missed(watch);
    if (watch->backlog->len == 0)
        return NULL;
    GBytes *events = g_byte_array_free_to_bytes(watch->backlog);
    watch->backlog = g_byte_array_new();
    return events;
}

GBytes *audit_denials(Audit *audit, const char *vm_id, uint64_t process_id)
{
    GByteArray *events = g_byte_array_new();
    LOCK_SCOPE(&audit->mutex);
    const Trail *trail = g_hash_table_lookup(audit->trails, vm_id);
    if (trail)
        denials_explain(trail->denials, process_id, events);
    return g_byte_array_free_to_bytes(events);
}
