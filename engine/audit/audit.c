/* Noting an event only adds it to its trail's queue in memory, under the audit's one mutex, which
 * is never held across I/O. Events that a guest causes first pass the trail's Throttle. Each event
 * is also copied to the watches.
 *
 * A trail with queued items is "busy". The writer thread appends the queues of busy trails to their
 * files, and syncs each a second later. A caller that needs the items on disk now, for a snapshot
 * or to read them, does the same on its own thread. A write or sync that fails is tried again.
 *
 * Lock order: a trail's file_mutex, then the audit's mutex. */
#include "engine/audit/trail.h"

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/audit/denials.h"
#include "engine/audit/throttle.h"

enum {
    NAME_BYTES_MAX = 300,
    DETAIL_BYTES_MAX = 4096,
    SYNC_DELAY_US = G_USEC_PER_SEC,
    /* How much may be queued while the disk is slow or full. */
    QUEUED_ITEM_BYTES_MAX = 8 * 1024 * 1024,
    QUEUED_PACKET_BYTES_MAX = 4 * 1024 * 1024,
    /* How much a watch may fall behind. A guest's events get less, so that a flood of them leaves
     * room for lifecycle events and commands. */
    BACKLOG_BYTES = 1024 * 1024,
    GUEST_BACKLOG_BYTES = BACKLOG_BYTES / 2,
};

/* Reference-counted, since trails and watches may outlast audit_close(). */
struct Audit {
    char *directory;
    GMainContext *loop;
    pthread_t writer;

    pthread_mutex_t mutex;
    pthread_cond_t wake;
    bool has_work;
    bool closed;
    GHashTable *trails; /* by VM id; it holds no reference */
    GHashTable *busy;   /* the trails that the writer has work for; it holds references */
    GList *watches;
};

struct Trail {
    Audit *audit;
    char *vm_id;
    char *vm_name;

    /* Under the audit's mutex. */
    unsigned references;
    Throttle *throttle;
    Denials *denials;
    GArray *running; /* of Audit__Process */
    size_t bytes_since_running;
    ByteQueue items;
    ByteQueue packets;
    uint64_t unwritten_events;
    int64_t sync_due_us; /* INT64_MAX if all is durable */

    /* Held across writes, and taken before the audit's mutex. */
    pthread_mutex_t file_mutex;
    TrailFile *file;
    ByteQueue writing; /* taken from `items`; a failed write leaves the rest here */
    _Atomic bool discarded;
};

struct AuditWatch {
    GSource source;
    Audit *audit;
    char *vm_id;

    /* Under the audit's mutex. */
    GByteArray *backlog;
    uint64_t missed;
};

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

static void audit_release(Audit *audit)
{
    g_atomic_rc_box_release_full(audit, audit_clear);
}

char *audit_path(const Audit *audit, const char *vm_id, const char *suffix)
{
    return g_strconcat(audit->directory, "/", vm_id, suffix, NULL);
}

GMainContext *audit_loop(const Audit *audit)
{
    return audit->loop;
}

/* Watches */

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

static void watch_report_missed(AuditWatch *watch)
{
    if (watch->missed == 0)
        return;
    const Audit__Gap gap = gap_make(AUDIT__GAP_CAUSE__GAP_CAUSE_MISSED, watch->missed, "events");
    const Audit__Event event = event_wrap(&gap.base);
    events_add(watch->backlog, &event);
    watch->missed = 0;
}

static void watches_offer(Audit *audit, const Audit__Event *event, bool from_guest)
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
        watch_report_missed(watch);
        events_add(watch->backlog, event);
    }
}

GBytes *audit_watch_take(AuditWatch *watch)
{
    LOCK_SCOPE(&watch->audit->mutex);
    watch_report_missed(watch);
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

/* Queueing. These need the audit's mutex. */

static void trail_wake_writer(Trail *trail)
{
    Audit *audit = trail->audit;
    if (audit->closed)
        return;
    bool was_idle = g_hash_table_add(audit->busy, trail);
    trail->references += was_idle;
    if (was_idle || trail->items.size > 0 || trail->packets.size > 0) {
        audit->has_work = true;
        pthread_cond_signal(&audit->wake);
    }
}

static void trail_queue_running(Trail *trail)
{
    if (trail->items.size >= QUEUED_ITEM_BYTES_MAX)
        return;
    running_encode(&trail->items, trail->running);
    trail->bytes_since_running = 0;
}

static void trail_queue_unwritten(Trail *trail)
{
    if (trail->unwritten_events == 0 || trail->items.size >= QUEUED_ITEM_BYTES_MAX)
        return;
    const Audit__Gap gap =
        gap_make(AUDIT__GAP_CAUSE__GAP_CAUSE_UNWRITTEN, trail->unwritten_events, "events");
    const Audit__Event event = event_wrap(&gap.base);
    trail->bytes_since_running += item_encode(&trail->items, &event.base);
    trail->unwritten_events = 0;
}

/* A ThrottleKeepFunc. */
static void trail_queue_event(const Audit__Event *event, void *data)
{
    Trail *trail = data;
    if (trail->items.size >= QUEUED_ITEM_BYTES_MAX) {
        trail->unwritten_events += MAX(event->repeats, 1);
        return;
    }
    trail_queue_unwritten(trail);
    trail->bytes_since_running += item_encode(&trail->items, &event->base);
    if (trail->running->len > 0 && trail->bytes_since_running > RUNNING_REACH_BYTES / 2)
        trail_queue_running(trail);
}

/* Queues the repeats and gaps that have so far only been counted. */
static void trail_queue_counts(Trail *trail)
{
    trail_queue_unwritten(trail);
    throttle_flush(trail->throttle);
}

static void trail_publish(Trail *trail, Audit__Event event, bool from_guest)
{
    event.vm_id = trail->vm_id;
    event.vm_name = trail->vm_name;
    denials_observe(trail->denials, &event);
    if (!trail->discarded)
        watches_offer(trail->audit, &event, from_guest);
    trail_wake_writer(trail);
}

/* Noting events */

int64_t trail_note(Trail *trail, const ProtobufCMessage *content)
{
    LOCK_SCOPE(&trail->audit->mutex);
    trail_queue_counts(trail);
    const Audit__Event event = event_wrap(content);
    if (event.kind_case == AUDIT__EVENT__KIND_COMMAND)
        throttle_top_up(trail->throttle);
    trail_queue_event(&event, trail);
    trail_publish(trail, event, false);
    return event.unix_us;
}

static void trail_note_from_guest(Trail *trail, Topic topic, const ProtobufCMessage *content)
{
    LOCK_SCOPE(&trail->audit->mutex);
    const Audit__Event event = event_wrap(content);
    throttle_offer(trail->throttle, topic, &event, g_get_monotonic_time());
    trail_publish(trail, event, true);
}

void trail_note_lifecycle(Trail *trail, const char *action, const char *detail)
{
    g_autofree char *clean_detail = text_clip(detail, DETAIL_BYTES_MAX);
    Audit__Lifecycle lifecycle = AUDIT__LIFECYCLE__INIT;
    lifecycle.action = (char *)action;
    lifecycle.detail = clean_detail;
    /* Only reboots are throttled. A guest can stop or fail just once until a client starts it. */
    if (g_str_equal(action, "rebooted"))
        trail_note_from_guest(trail, TOPIC_REBOOTS, &lifecycle.base);
    else
        trail_note(trail, &lifecycle.base);
}

static Audit__Ruling ruling(bool allowed)
{
    return allowed ? AUDIT__RULING__RULING_ALLOWED : AUDIT__RULING__RULING_DENIED;
}

void trail_note_lookup(Trail *trail, const char *name, bool allowed, const char *rule)
{
    g_autofree char *clean_name = text_clip(name, NAME_BYTES_MAX);
    g_autofree char *clean_rule = text_clip(rule, NAME_BYTES_MAX);
    Audit__Lookup lookup = AUDIT__LOOKUP__INIT;
    lookup.verdict = ruling(allowed);
    lookup.name = clean_name;
    lookup.rule = clean_rule;
    trail_note_from_guest(trail, allowed ? TOPIC_ALLOWED_LOOKUPS : TOPIC_DENIED_LOOKUPS,
                          &lookup.base);
}

void trail_note_connection(Trail *trail, const ConnectionNote *note)
{
    g_autofree char *protocol = text_clip(note->protocol, NAME_BYTES_MAX);
    g_autofree char *name = text_clip(note->name, NAME_BYTES_MAX);
    g_autofree char *address = text_clip(note->address, NAME_BYTES_MAX);
    g_autofree char *rule = text_clip(note->rule, NAME_BYTES_MAX);
    g_autofree char *error = text_clip(note->error, NAME_BYTES_MAX);
    Audit__Connection connection = AUDIT__CONNECTION__INIT;
    connection.verdict = ruling(note->allowed);
    connection.protocol = protocol;
    connection.name = name;
    connection.address = address;
    connection.port = note->port;
    connection.rule = rule;
    connection.error = error;
    Topic topic = note->allowed ? TOPIC_ALLOWED_CONNECTIONS : TOPIC_DENIED_CONNECTIONS;
    trail_note_from_guest(trail, topic, &connection.base);
}

void trail_note_secret(Trail *trail, const char *name, const char *host, uint16_t port)
{
    g_autofree char *clean_name = text_clip(name, NAME_BYTES_MAX);
    g_autofree char *clean_host = text_clip(host, NAME_BYTES_MAX);
    Audit__SecretUse use = AUDIT__SECRET_USE__INIT;
    use.name = clean_name;
    use.host = clean_host;
    use.port = port;
    trail_note_from_guest(trail, TOPIC_SECRETS, &use.base);
}

void trail_note_secret_refusal(Trail *trail, const char *name, const char *host, uint16_t port,
                               const char *binding)
{
    g_autofree char *clean_name = text_clip(name, NAME_BYTES_MAX);
    g_autofree char *clean_host = text_clip(host, NAME_BYTES_MAX);
    g_autofree char *clean_binding = text_clip(binding, DETAIL_BYTES_MAX);
    Audit__SecretRefusal refusal = AUDIT__SECRET_REFUSAL__INIT;
    refusal.name = clean_name;
    refusal.host = clean_host;
    refusal.port = port;
    refusal.binding = clean_binding;
    trail_note_from_guest(trail, TOPIC_DENIED_CONNECTIONS, &refusal.base);
}

void trail_capture_frame(Trail *trail, const void *frame, size_t size)
{
    Audit__Packet packet = AUDIT__PACKET__INIT;
    packet.unix_us = g_get_real_time();
    packet.frame = (ProtobufCBinaryData){size, (uint8_t *)frame};
    LOCK_SCOPE(&trail->audit->mutex);
    if (trail->packets.size + size > QUEUED_PACKET_BYTES_MAX)
        throttle_omit(trail->throttle, TOPIC_CAPTURE, size, g_get_monotonic_time());
    else
        item_encode(&trail->packets, &packet.base);
    trail_wake_writer(trail);
}

/* The commands that are running */

bool process_equal(const Audit__Process *one, const Audit__Process *other)
{
    return one->id == other->id && one->started_unix_ms == other->started_unix_ms;
}

/* With the mutex. Returns the array's length if the process is not in it. */
static size_t running_find(const Trail *trail, const Audit__Process *process)
{
    size_t i = 0;
    while (i < trail->running->len &&
           !process_equal(&g_array_index(trail->running, Audit__Process, i), process))
        i++;
    return i;
}

bool trail_add_running(Trail *trail, const Audit__Process *process)
{
    LOCK_SCOPE(&trail->audit->mutex);
    if (running_find(trail, process) < trail->running->len)
        return true;
    if (trail->running->len == RUNNING_MAX)
        return false;
    g_array_append_vals(trail->running, process, 1);
    trail_queue_running(trail);
    trail_wake_writer(trail);
    return true;
}

void trail_remove_running(Trail *trail, const Audit__Process *process)
{
    LOCK_SCOPE(&trail->audit->mutex);
    size_t index = running_find(trail, process);
    if (index == trail->running->len)
        return;
    g_array_remove_index(trail->running, index);
    trail_queue_running(trail);
    trail_wake_writer(trail);
}

bool trail_has_commands(Trail *trail)
{
    LOCK_SCOPE(&trail->audit->mutex);
    return trail->running->len > 0;
}

GArray *trail_list_running(Trail *trail)
{
    LOCK_SCOPE(&trail->audit->mutex);
    return g_array_copy(trail->running);
}

/* Writing */

static ByteQueue trail_take(Trail *trail, ByteQueue *queue)
{
    LOCK_SCOPE(&trail->audit->mutex);
    ByteQueue taken = *queue;
    *queue = (ByteQueue){0};
    return taken;
}

static void trail_flush_packets(Trail *trail)
{
    ByteQueue packets = trail_take(trail, &trail->packets);
    uint64_t lost_bytes = packets.size > 0 && !trail->discarded
                              ? trail_file_append_packets(trail->file, &packets)
                              : 0;
    byte_queue_clear(&packets);
    if (lost_bytes == 0)
        return;
    LOCK_SCOPE(&trail->audit->mutex);
    throttle_omit(trail->throttle, TOPIC_CAPTURE, lost_bytes, g_get_monotonic_time());
    trail_wake_writer(trail);
}

/* A sync is also the occasion to try a failed write again. */
static void trail_plan_sync(Trail *trail)
{
    LOCK_SCOPE(&trail->audit->mutex);
    int64_t now_us = g_get_monotonic_time();
    if (trail->sync_due_us == INT64_MAX || trail->sync_due_us <= now_us)
        trail->sync_due_us = now_us + SYNC_DELAY_US;
    if (!g_hash_table_contains(trail->audit->busy, trail))
        trail_wake_writer(trail);
}

static bool trail_write(Trail *trail, GError **error)
{
    if (trail->discarded)
        byte_queue_clear(&trail->writing);
    if (trail->writing.size == 0)
        return true;
    bool written = trail_file_append(trail->file, &trail->writing, error);
    trail_plan_sync(trail);
    return written;
}

bool trail_flush(Trail *trail, GError **error)
{
    LOCK_SCOPE(&trail->file_mutex);
    trail_flush_packets(trail);
    if (!trail_write(trail, error))
        return false;
    trail->writing = trail_take(trail, &trail->items);
    return trail_write(trail, error);
}

static bool trail_sync(Trail *trail, uint64_t *position, GError **error)
{
    LOCK_SCOPE(&trail->file_mutex);
    if (trail->writing.size == 0) {
        LOCK_SCOPE(&trail->audit->mutex);
        trail->sync_due_us = INT64_MAX;
    }
    if (position)
        *position = trail_file_position(trail->file);
    if (trail->discarded || trail_file_sync(trail->file, error))
        return true;
    trail_plan_sync(trail);
    return false;
}

static bool trail_flush_all(Trail *trail, GError **error)
{
    pthread_mutex_lock(&trail->audit->mutex);
    trail_queue_counts(trail);
    pthread_mutex_unlock(&trail->audit->mutex);
    return trail_flush(trail, error);
}

uint64_t trail_catch_up(Trail *trail)
{
    if (trail_flush_all(trail, NULL))
        return 0;
    LOCK_SCOPE(&trail->file_mutex);
    LOCK_SCOPE(&trail->audit->mutex);
    return trail->writing.size + trail->items.size;
}

bool trail_mark(Trail *trail, uint64_t *position, GError **error)
{
    return trail_flush_all(trail, error) && trail_sync(trail, position, error);
}

pthread_mutex_t *trail_file_mutex(Trail *trail)
{
    return &trail->file_mutex;
}

void trail_discard(Trail *trail)
{
    LOCK_SCOPE(&trail->file_mutex);
    trail->discarded = true;
    trail_file_remove(trail->file);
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
    g_clear_pointer(&trail->file, trail_file_free);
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
    trail->file = trail_file_open(audit->directory, trail->vm_id, trail->vm_name, origin,
                                  trail->running, error);
    if (!trail->file) {
        trail_free(trail);
        return NULL;
    }
    LOCK_SCOPE(&audit->mutex);
    g_hash_table_replace(audit->trails, trail->vm_id, trail);
    if (trail_file_is_new(trail->file)) {
        trail->sync_due_us = 0;
        trail_wake_writer(trail);
    } else {
        /* The last Running item may be anywhere within reach, so write another soon. */
        trail->bytes_since_running = RUNNING_REACH_BYTES;
    }
    return trail;
}

const char *trail_vm_id(const Trail *trail)
{
    return trail->vm_id;
}

Audit *trail_audit(const Trail *trail)
{
    return trail->audit;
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

/* Queues the throttle's counts if they are due by `time_us`, and returns whether a sync is due. */
static bool writer_begin_visit(Trail *trail, int64_t time_us)
{
    LOCK_SCOPE(&trail->audit->mutex);
    if (throttle_due_us(trail->throttle) <= time_us)
        trail_queue_counts(trail);
    return trail->sync_due_us <= time_us;
}

/* Returns when the trail next needs the writer. If never, it is INT64_MAX, and the trail is no
 * longer busy. */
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

/* Errors are not logged here: the write is tried again, and trail_mark() reports them meanwhile. */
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

/* Returns the busy trails, once there is work or `due_us` has come. */
static GList *writer_await(Audit *audit, int64_t due_us, bool *last)
{
    LOCK_SCOPE(&audit->mutex);
    const struct timespec due = {due_us / G_USEC_PER_SEC, due_us % G_USEC_PER_SEC * 1000};
    while (!audit->has_work && !audit->closed && g_get_monotonic_time() < due_us)
        pthread_cond_clockwait(&audit->wake, &audit->mutex, CLOCK_MONOTONIC, &due);
    audit->has_work = false;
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

GStrv audit_find_ids(Audit *audit, const char *prefix)
{
    g_autoptr(GStrvBuilder) ids = g_strv_builder_new();
    g_auto(GStrv) files = directory_list(audit->directory);
    for (char **file = files; *file; file++) {
        if (!g_str_has_suffix(*file, SUFFIX_TRAIL))
            continue;
        (*file)[strlen(*file) - strlen(SUFFIX_TRAIL)] = '\0';
        if (g_str_has_prefix(*file, prefix))
            g_strv_builder_add(ids, *file);
    }
    return g_strv_builder_end(ids);
}
