#include "engine/core/reservation.h"

#include <inttypes.h>

#include "cow-store/base/scope.h"

struct Booking {
    Platform *platform;
    VmCounts counts;
};

/* The table has every VM, so a home that is far from its limits needs no look at the catalog. */
static bool is_far_from_limits(Engine *engine, size_t more)
{
    const Settings *settings = &engine->platform->settings;
    LOCK_SCOPE(&engine->lock);
    return g_hash_table_size(engine->vms) + more <=
           MIN(settings->max_vms, settings->max_running_vms);
}

static bool check_limit(size_t present, size_t wanted, uint64_t limit, const char *key,
                        const char *what, const char *remedy, GError **error)
{
    return wanted == 0 || present + wanted <= limit ||
           fail(error, TINE_ERROR_EXHAUSTED,
                "%zu more would pass the limit of %" PRIu64 " %s, as there %s %zu; %s some, or "
                "raise %s in " SETTINGS_FILE,
                wanted, limit, what, present == 1 ? "is" : "are", present, remedy, key);
}

static bool check_limits(Engine *engine, VmCounts wanted, GError **error)
{
    const Settings *settings = &engine->platform->settings;
    VmCounts present = engine->platform->booked;
    if (is_far_from_limits(engine, present.running + wanted.running))
        return true;
    g_autoptr(GPtrArray) vms = catalog_list(engine->catalog, KIND_VM);
    present.all += vms->len;
    for (size_t i = 0; i < vms->len; i++)
        present.running += entry_is_running(vms->pdata[i]);
    return check_limit(present.all, wanted.all, settings->max_vms, "max-vms", "VMs", "remove",
                       error) &&
           check_limit(present.running, wanted.running, settings->max_running_vms,
                       "max-running-vms", "running VMs", "suspend or remove", error);
}

void engine_refuse_starts(Engine *engine)
{
    engine->refusals++;
}

void engine_allow_starts(Engine *engine)
{
    engine->refusals--;
}

bool engine_check_starts_allowed(Engine *engine, GError **error)
{
    return engine->refusals == 0 || fail(error, TINE_ERROR_UNAVAILABLE, "the engine is stopping");
}

static Booking *book(Engine *engine, VmCounts wanted, GError **error)
{
    Platform *platform = engine->platform;
    LOCK_SCOPE(&platform->booking_lock);
    if (!engine_check_starts_allowed(engine, error) || !check_limits(engine, wanted, error))
        return NULL;
    platform->booked.all += wanted.all;
    platform->booked.running += wanted.running;
    return g_memdup2(&(Booking){platform, wanted}, sizeof(Booking));
}

Booking *engine_book_new_vms(Engine *engine, size_t count, GError **error)
{
    g_autoptr(Booking) booking = book(engine, (VmCounts){count, count}, error);
    if (!booking)
        return NULL;
    /* Their Launch will hold the memory, but only after a capture, or the build of an image. */
    g_autoptr(MemoryHold) trial =
        headroom_hold(engine->platform->headroom, count, headroom_cost_of_restore(), error);
    return trial ? g_steal_pointer(&booking) : NULL;
}

Booking *engine_book_start(Engine *engine, Entry *vm, GError **error)
{
    return book(engine, (VmCounts){.running = !entry_is_running(vm)}, error);
}

void booking_free(Booking *booking)
{
    Platform *platform = booking->platform;
    LOCK_SCOPE(&platform->booking_lock);
    platform->booked.all -= booking->counts.all;
    platform->booked.running -= booking->counts.running;
    g_free(booking);
}
