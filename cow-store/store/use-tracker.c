#include "cow-store/store/use-tracker.h"

#include "cow-store/base/scope.h"

/* A set of frames has their numbers for its keys. */
G_STATIC_ASSERT(sizeof(void *) == sizeof(uint64_t));

struct UseTracker {
    pthread_mutex_t mutex; /* over the rest, and over its leases */
    GQueue pins;
    GQueue leases;
    GArray *pinned; /* the Trees that the watcher has yet to take; NULL without one */
    GHashTable *condemned;
    GHashTable *suspects;
    uint64_t generation;
};

struct Pin {
    UseTracker *tracker;
    GList link;
    size_t count;
    Tree trees[];
};

struct Lease {
    UseTracker *tracker;
    GList link;
    GHashTable *frames;
    bool broken;
};

UseTracker *use_tracker_new(void)
{
    UseTracker *tracker = g_atomic_rc_box_new(UseTracker);
    *tracker = (UseTracker){
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .condemned = g_hash_table_new(NULL, NULL),
        .suspects = g_hash_table_new(NULL, NULL),
    };
    return tracker;
}

static void use_tracker_clear(void *data)
{
    UseTracker *tracker = data;
    g_hash_table_unref(tracker->condemned);
    g_hash_table_unref(tracker->suspects);
}

void use_tracker_unref(UseTracker *tracker)
{
    g_atomic_rc_box_release_full(tracker, use_tracker_clear);
}

/* Pins */

Pin *use_tracker_pin(UseTracker *tracker, const Tree *trees, size_t count)
{
    Pin *pin = g_malloc(sizeof *pin + count * sizeof *trees);
    *pin = (Pin){.tracker = g_atomic_rc_box_acquire(tracker), .link.data = pin, .count = count};
    for (size_t i = 0; i < count; i++)
        pin->trees[i] = trees[i];

    LOCK_SCOPE(&tracker->mutex);
    g_queue_push_tail_link(&tracker->pins, &pin->link);
    if (tracker->pinned)
        g_array_append_vals(tracker->pinned, trees, count);
    return pin;
}

void pin_free(Pin *pin)
{
    pthread_mutex_lock(&pin->tracker->mutex);
    g_queue_unlink(&pin->tracker->pins, &pin->link);
    pthread_mutex_unlock(&pin->tracker->mutex);
    use_tracker_unref(pin->tracker);
    g_free(pin);
}

bool use_tracker_watch(UseTracker *tracker)
{
    LOCK_SCOPE(&tracker->mutex);
    if (tracker->pinned)
        return false;
    tracker->pinned = g_array_new(false, false, sizeof(Tree));
    for (const GList *link = tracker->pins.head; link; link = link->next) {
        const Pin *pin = link->data;
        g_array_append_vals(tracker->pinned, pin->trees, pin->count);
    }
    return true;
}

void use_tracker_unwatch(UseTracker *tracker)
{
    LOCK_SCOPE(&tracker->mutex);
    g_clear_pointer(&tracker->pinned, g_array_unref);
}

GArray *use_tracker_take_pinned(UseTracker *tracker)
{
    LOCK_SCOPE(&tracker->mutex);
    GArray *taken = tracker->pinned;
    tracker->pinned = g_array_new(false, false, sizeof(Tree));
    return taken;
}

/* Frames */

bool use_tracker_condemn(UseTracker *tracker, uint64_t frame_number)
{
    LOCK_SCOPE(&tracker->mutex);
    for (const GList *link = tracker->leases.head; link; link = link->next)
        if (g_hash_table_contains(((Lease *)link->data)->frames, GSIZE_TO_POINTER(frame_number)))
            return false;
    g_hash_table_add(tracker->condemned, GSIZE_TO_POINTER(frame_number));
    return true;
}

void use_tracker_clear_condemned(UseTracker *tracker)
{
    LOCK_SCOPE(&tracker->mutex);
    g_hash_table_remove_all(tracker->condemned);
    tracker->generation++;
}

void use_tracker_add_suspect(UseTracker *tracker, uint64_t frame_number)
{
    LOCK_SCOPE(&tracker->mutex);
    g_hash_table_add(tracker->suspects, GSIZE_TO_POINTER(frame_number));
}

uint64_t use_tracker_find_suspect(UseTracker *tracker)
{
    LOCK_SCOPE(&tracker->mutex);
    GHashTableIter iterator;
    void *number = NULL;
    g_hash_table_iter_init(&iterator, tracker->suspects);
    g_hash_table_iter_next(&iterator, &number, NULL);
    return GPOINTER_TO_SIZE(number);
}

void use_tracker_break_leases(UseTracker *tracker, uint64_t frame_number)
{
    LOCK_SCOPE(&tracker->mutex);
    for (const GList *link = tracker->leases.head; link; link = link->next) {
        Lease *lease = link->data;
        lease->broken |= g_hash_table_contains(lease->frames, GSIZE_TO_POINTER(frame_number));
    }
}

void use_tracker_note_repaired(UseTracker *tracker, uint64_t frame_number)
{
    LOCK_SCOPE(&tracker->mutex);
    g_hash_table_remove(tracker->suspects, GSIZE_TO_POINTER(frame_number));
    tracker->generation++;
}

uint64_t use_tracker_generation(UseTracker *tracker)
{
    LOCK_SCOPE(&tracker->mutex);
    return tracker->generation;
}

/* Leases */

Lease *lease_new(UseTracker *tracker)
{
    Lease *lease = g_new(Lease, 1);
    *lease =
        (Lease){.tracker = tracker, .link.data = lease, .frames = g_hash_table_new(NULL, NULL)};
    LOCK_SCOPE(&tracker->mutex);
    g_queue_push_tail_link(&tracker->leases, &lease->link);
    return lease;
}

void lease_free(Lease *lease)
{
    LOCK_SCOPE(&lease->tracker->mutex);
    g_queue_unlink(&lease->tracker->leases, &lease->link);
    g_hash_table_unref(lease->frames);
    g_free(lease);
}

bool lease_extend(Lease *lease, uint64_t frame_number)
{
    void *key = GSIZE_TO_POINTER(frame_number);
    LOCK_SCOPE(&lease->tracker->mutex);
    if (g_hash_table_contains(lease->tracker->condemned, key) ||
        g_hash_table_contains(lease->tracker->suspects, key))
        return false;
    g_hash_table_add(lease->frames, key);
    return true;
}

bool lease_is_broken(Lease *lease)
{
    LOCK_SCOPE(&lease->tracker->mutex);
    return lease->broken;
}
