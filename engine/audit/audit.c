/* The table of open trails, and the thread that writes them. */
#include "cow-store/base/file.h"
#include "engine/audit/audit-private.h"

static void audit_clear(void *data)
{
    Audit *audit = data;
    g_hash_table_unref(audit->trails);
    g_hash_table_unref(audit->busy);
    pthread_cond_destroy(&audit->wake);
    pthread_mutex_destroy(&audit->mutex);
    g_main_context_unref(audit->loop);
    g_free(audit->directory);
}

void audit_release(Audit *audit)
{
    g_atomic_rc_box_release_full(audit, audit_clear);
}

char *audit_path(const Audit *audit, const char *vm_id, const char *suffix)
{
    return g_strconcat(audit->directory, "/", vm_id, suffix, NULL);
}

/* Trails */

static Trail *trail_new(Audit *audit, const char *vm_id, const char *vm_name)
{
    Trail *trail = g_new(Trail, 1);
    *trail = (Trail){
        .audit = g_atomic_rc_box_acquire(audit),
        .vm_id = g_strdup(vm_id),
        .vm_name = g_strdup(vm_name),
        .references = 1,
        .throttle = throttle_new(trail_queue_event, trail),
        .denials = denials_new(),
        .running = g_array_new(false, false, sizeof(Audit__Process)),
        .sync_due_us = INT64_MAX,
    };
    pthread_mutex_init(&trail->file_mutex, NULL);
    return trail;
}

static void trail_free(Trail *trail)
{
    pthread_mutex_destroy(&trail->file_mutex);
    byte_queue_clear(&trail->writing);
    byte_queue_clear(&trail->unsynced);
    byte_queue_clear(&trail->packets);
    byte_queue_clear(&trail->items);
    g_array_unref(trail->running);
    denials_free(trail->denials);
    throttle_free(trail->throttle);
    audit_release(trail->audit);
    g_free(trail->vm_name);
    g_free(trail->vm_id);
    g_free(trail);
}

Trail *audit_find_trail(Audit *audit, const char *vm_id)
{
    LOCK_SCOPE(&audit->mutex);
    Trail *trail = g_hash_table_lookup(audit->trails, vm_id);
    if (trail)
        trail->references++;
    return trail;
}

Trail *audit_trail(Audit *audit, const char *vm_id, const char *vm_name, const TrailOrigin *origin,
                   GError **error)
{
    Trail *trail = audit_find_trail(audit, vm_id);
    if (trail)
        return trail;
    trail = trail_new(audit, vm_id, vm_name);
    if (!trail_open_file(trail, origin, error)) {
        trail_free(trail);
        return NULL;
    }
    LOCK_SCOPE(&audit->mutex);
    g_hash_table_replace(audit->trails, trail->vm_id, trail);
    if (trail->sync_due_us != INT64_MAX)
        trail_wake_writer(trail);
    return trail;
}

Trail *trail_ref(Trail *trail)
{
    LOCK_SCOPE(&trail->audit->mutex);
    trail->references++;
    return trail;
}

static bool trail_drop_reference(Trail *trail)
{
    LOCK_SCOPE(&trail->audit->mutex);
    if (--trail->references > 0)
        return false;
    g_hash_table_remove(trail->audit->trails, trail->vm_id);
    return true;
}

void trail_unref(Trail *trail)
{
    if (trail_drop_reference(trail))
        trail_free(trail);
}

/* The writer */

void trail_wake_writer(Trail *trail)
{
    Audit *audit = trail->audit;
    if (audit->closed)
        return;
    bool was_idle = g_hash_table_add(audit->busy, trail);
    trail->references += was_idle;
    if (was_idle || trail->items.size > 0 || trail->packets.size > 0) {
        audit->has_news = true;
        pthread_cond_signal(&audit->wake);
    }
}

/* Settles the trail if that is due by `time_us`, and returns whether a sync is. */
static bool writer_begin_visit(Trail *trail, int64_t time_us)
{
    LOCK_SCOPE(&trail->audit->mutex);
    if (throttle_due_us(trail->throttle) <= time_us)
        trail_settle(trail);
    return trail->sync_due_us <= time_us;
}

/* Returns when the trail next needs the writer. Never is INT64_MAX, and ends its being busy. */
static int64_t writer_end_visit(Trail *trail, bool last)
{
    LOCK_SCOPE(&trail->audit->mutex);
    int64_t due_us = MIN(trail->sync_due_us, throttle_due_us(trail->throttle));
    if (trail->items.size > 0 || trail->packets.size > 0)
        due_us = MIN(due_us, g_get_monotonic_time() + G_USEC_PER_SEC);
    if (due_us != INT64_MAX && !last)
        return due_us;
    g_hash_table_remove(trail->audit->busy, trail);
    return INT64_MAX;
}

/* A write that fails is tried again. Whoever marks the trail meanwhile is told why. */
static int64_t writer_visit(Trail *trail, bool last)
{
    bool syncs = writer_begin_visit(trail, last ? INT64_MAX : g_get_monotonic_time());
    g_autoptr(GError) error = NULL;
    if (trail_flush(trail, &error) && syncs)
        trail_sync(trail, NULL, &error);
    if (error && last)
        g_warning("%s", error->message);

    int64_t due_us = writer_end_visit(trail, last);
    if (due_us == INT64_MAX)
        trail_unref(trail);
    return due_us;
}

/* Returns the busy trails, once there is news or `due_us` has come. */
static GList *writer_await(Audit *audit, int64_t due_us, bool *last)
{
    LOCK_SCOPE(&audit->mutex);
    const struct timespec due = {due_us / G_USEC_PER_SEC, due_us % G_USEC_PER_SEC * 1000};
    while (!audit->has_news && !audit->closed && g_get_monotonic_time() < due_us)
        pthread_cond_clockwait(&audit->wake, &audit->mutex, CLOCK_MONOTONIC, &due);
    audit->has_news = false;
    *last = audit->closed;
    return g_hash_table_get_keys(audit->busy);
}

static void *writer_run(void *data)
{
    int64_t due_us = INT64_MAX;
    for (bool last = false; !last;) {
        g_autoptr(GList) trails = writer_await(data, due_us, &last);
        due_us = INT64_MAX;
        for (GList *each = trails; each; each = each->next) {
            int64_t next_us = writer_visit(each->data, last);
            due_us = MIN(due_us, next_us);
        }
    }
    return NULL;
}

Audit *audit_open(const char *directory, GMainContext *loop, GError **error)
{
    /* An engine may have died before it synced the name of a new trail. */
    if (!directory_make(directory, 0700, error) || !directory_sync(directory, error))
        return NULL;
    Audit *audit = g_atomic_rc_box_new0(Audit);
    audit->directory = g_strdup(directory);
    audit->loop = g_main_context_ref(loop ? loop : g_main_context_default());
    audit->trails = g_hash_table_new(g_str_hash, g_str_equal);
    audit->busy = g_hash_table_new(NULL, NULL);
    pthread_mutex_init(&audit->mutex, NULL);
    pthread_cond_init(&audit->wake, NULL);
    errno = pthread_create(&audit->writer, NULL, writer_run, audit);
    if (errno == 0)
        return audit;
    fail_errno(error, "cannot start a thread for the audit records");
    audit_release(audit);
    return NULL;
}

void audit_close(Audit *audit)
{
    pthread_mutex_lock(&audit->mutex);
    audit->closed = true;
    pthread_cond_signal(&audit->wake);
    pthread_mutex_unlock(&audit->mutex);
    pthread_join(audit->writer, NULL);
    audit_release(audit);
}
