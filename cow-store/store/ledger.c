#include "cow-store/store/ledger.h"

#include "cow-store/base/scope.h"
#include "cow-store/store/store-private.h"

/* A set of frames has their numbers for its keys. */
G_STATIC_ASSERT(sizeof(void *) == sizeof(uint64_t));

struct Ledger {
    pthread_mutex_t mutex; /* over the rest, and over its leases */
    GQueue pins;
    GQueue leases;
    GArray *pinned; /* the Trees that the watcher has yet to take; NULL without one */
    GHashTable *condemned;
    GHashTable *suspects;
    uint64_t era;
};

struct Pin {
    Ledger *ledger;
    GList link;
    size_t count;
    Tree trees[];
};

struct Lease {
    Ledger *ledger;
    GList link;
    GHashTable *frames;
    bool broken;
};

Ledger *ledger_new(void)
{
    Ledger *ledger = g_atomic_rc_box_new(Ledger);
    *ledger = (Ledger){
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .condemned = g_hash_table_new(NULL, NULL),
        .suspects = g_hash_table_new(NULL, NULL),
    };
    return ledger;
}

static void ledger_clear(void *data)
{
    Ledger *ledger = data;
    g_hash_table_unref(ledger->condemned);
    g_hash_table_unref(ledger->suspects);
}

void ledger_unref(Ledger *ledger)
{
    g_atomic_rc_box_release_full(ledger, ledger_clear);
}

/* Pins */

Pin *pin_new(Store *store, const Tree *trees, size_t count)
{
    Ledger *ledger = store->ledger;
    Pin *pin = g_malloc(sizeof *pin + count * sizeof *trees);
    *pin = (Pin){.ledger = g_atomic_rc_box_acquire(ledger), .link.data = pin, .count = count};
    for (size_t i = 0; i < count; i++)
        pin->trees[i] = trees[i];

    LOCK_SCOPE(&ledger->mutex);
    g_queue_push_tail_link(&ledger->pins, &pin->link);
    if (ledger->pinned)
        g_array_append_vals(ledger->pinned, trees, count);
    return pin;
}

void pin_free(Pin *pin)
{
    pthread_mutex_lock(&pin->ledger->mutex);
    g_queue_unlink(&pin->ledger->pins, &pin->link);
    pthread_mutex_unlock(&pin->ledger->mutex);
    ledger_unref(pin->ledger);
    g_free(pin);
}

void ledger_watch(Ledger *ledger)
{
    LOCK_SCOPE(&ledger->mutex);
    ledger->pinned = g_array_new(false, false, sizeof(Tree));
    for (const GList *link = ledger->pins.head; link; link = link->next) {
        const Pin *pin = link->data;
        g_array_append_vals(ledger->pinned, pin->trees, pin->count);
    }
}

void ledger_unwatch(Ledger *ledger)
{
    LOCK_SCOPE(&ledger->mutex);
    g_clear_pointer(&ledger->pinned, g_array_unref);
}

GArray *ledger_take_pinned(Ledger *ledger)
{
    LOCK_SCOPE(&ledger->mutex);
    GArray *taken = ledger->pinned;
    ledger->pinned = g_array_new(false, false, sizeof(Tree));
    return taken;
}

/* Frames */

bool ledger_condemn(Ledger *ledger, uint64_t frame_number)
{
    LOCK_SCOPE(&ledger->mutex);
    for (const GList *link = ledger->leases.head; link; link = link->next)
        if (g_hash_table_contains(((Lease *)link->data)->frames, GSIZE_TO_POINTER(frame_number)))
            return false;
    g_hash_table_add(ledger->condemned, GSIZE_TO_POINTER(frame_number));
    return true;
}

void ledger_absolve(Ledger *ledger)
{
    LOCK_SCOPE(&ledger->mutex);
    g_hash_table_remove_all(ledger->condemned);
    ledger->era++;
}

void ledger_suspect(Ledger *ledger, uint64_t frame_number)
{
    LOCK_SCOPE(&ledger->mutex);
    g_hash_table_add(ledger->suspects, GSIZE_TO_POINTER(frame_number));
}

uint64_t ledger_find_suspect(Ledger *ledger)
{
    LOCK_SCOPE(&ledger->mutex);
    GHashTableIter iterator;
    void *number = NULL;
    g_hash_table_iter_init(&iterator, ledger->suspects);
    g_hash_table_iter_next(&iterator, &number, NULL);
    return GPOINTER_TO_SIZE(number);
}

void ledger_break_leases(Ledger *ledger, uint64_t frame_number)
{
    LOCK_SCOPE(&ledger->mutex);
    for (const GList *link = ledger->leases.head; link; link = link->next) {
        Lease *lease = link->data;
        lease->broken |= g_hash_table_contains(lease->frames, GSIZE_TO_POINTER(frame_number));
    }
}

void ledger_note_mended(Ledger *ledger, uint64_t frame_number)
{
    LOCK_SCOPE(&ledger->mutex);
    g_hash_table_remove(ledger->suspects, GSIZE_TO_POINTER(frame_number));
    ledger->era++;
}

uint64_t ledger_era(Ledger *ledger)
{
    LOCK_SCOPE(&ledger->mutex);
    return ledger->era;
}

/* Leases */

Lease *lease_new(Ledger *ledger)
{
    Lease *lease = g_new(Lease, 1);
    *lease = (Lease){.ledger = ledger, .link.data = lease, .frames = g_hash_table_new(NULL, NULL)};
    LOCK_SCOPE(&ledger->mutex);
    g_queue_push_tail_link(&ledger->leases, &lease->link);
    return lease;
}

void lease_free(Lease *lease)
{
    LOCK_SCOPE(&lease->ledger->mutex);
    g_queue_unlink(&lease->ledger->leases, &lease->link);
    g_hash_table_unref(lease->frames);
    g_free(lease);
}

bool lease_extend(Lease *lease, uint64_t frame_number)
{
    void *key = GSIZE_TO_POINTER(frame_number);
    LOCK_SCOPE(&lease->ledger->mutex);
    if (g_hash_table_contains(lease->ledger->condemned, key) ||
        g_hash_table_contains(lease->ledger->suspects, key))
        return false;
    g_hash_table_add(lease->frames, key);
    return true;
}

bool lease_is_broken(Lease *lease)
{
    LOCK_SCOPE(&lease->ledger->mutex);
    return lease->broken;
}
