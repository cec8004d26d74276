/* The limits on how many VMs a home has, and how many of them run. An operation books its VMs
 * before it does any work, and frees the booking after its commit, so that requests which arrive
 * together count together. Any thread may call; nothing blocks. */
#pragma once

#include "engine/engine-private.h"

typedef struct Booking Booking;

/* For `count` VMs that are to be made and run. Past a limit, or where the host plainly lacks the
 * memory, this fails with TINE_ERROR_EXHAUSTED and names the setting. */
Booking *engine_book_new_vms(Engine *engine, size_t count, GError **error);

/* For one that exists, and is to run. If it runs already, it keeps its place. */
Booking *engine_book_start(Engine *engine, Entry *vm, GError **error);

/* Booking asks this. A new VM must ask again once it is in the engine's table. */
bool engine_check_starts_allowed(Engine *engine, GError **error);

void booking_free(Booking *booking);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Booking, booking_free)
