/* What every operation works with: the engine's catalog, platform and locks, its table of VMs, and
 * the limits on their number. Any thread may call, and nothing blocks unless it says so.
 *
 * An operation first makes what it needs, then commits, and then removes what is no longer needed.
 * The commit is the one moment at which it takes effect. After a crash, recovery removes whatever
 * no entry names, and adopts whatever an entry says is running. */
#pragma once

#include "cow-store/base/text.h"
#include "engine/core/entry-pin.h"
#include "engine/core/lock.h"
#include "engine/core/warm-pools.h"
#include "engine/vm/vm.h"

typedef struct Engine Engine;

/* These two block. They are the part of engine_open() and engine_close() that starts no work. */
Engine *engine_new(const char *home, GMainContext *loop, GError **error);
void engine_free(Engine *engine);

/* These last as long as the engine. */
Platform *engine_platform(const Engine *engine);
Home *engine_home(const Engine *engine);
Driver *engine_driver(const Engine *engine);
Store *engine_store(const Engine *engine);
Catalog *engine_catalog(const Engine *engine);
LockTable *engine_locks(const Engine *engine);
EntryPins *engine_pins(const Engine *engine);
WarmPools *engine_warm_pools(const Engine *engine);

/* What new VMs get. It is ANY until KVM has been judged. */
Record__Accelerator engine_accelerator(const Engine *engine);
void engine_set_accelerator(Engine *engine, Record__Accelerator accelerator);

/* Why this engine could not replace an outdated image, or NULL. Free with g_free(). */
char *engine_get_rebuild_failure(Engine *engine, const char *image_id);
void engine_set_rebuild_failure(Engine *engine, const char *image_id, const char *reason);

/* How work in the background, which is a layer above, hears that there is something to do. These
 * are called on any thread, and must not block. */
typedef struct {
    void (*vm_event)(const char *vm_id, VmEvent event, void *data);
    void (*schedule_changed)(void *data);
    void (*entry_removed)(void *data);
    void (*pool_changed)(void *data);
    void *data;
} EngineListener;

/* Set it once, before there is a VM. */
void engine_set_listener(Engine *engine, EngineListener listener);
const EngineListener *engine_listener(const Engine *engine);

void engine_note_vm_event(Engine *engine, const char *vm_id, VmEvent event);
void engine_note_schedule_changed(Engine *engine);
void engine_note_entry_removed(Engine *engine);
void engine_note_pool_changed(Engine *engine);

/* The table has a Vm for each VM in the catalog, and for each that is being made. */

/* With the VM's job lock. The second blocks, and is for a VM that no entry names. */
Vm *engine_add_vm(Engine *engine, const VmSpec *spec, GError **error);
void engine_discard_vm(Engine *engine, Vm *vm);

/* A reference, or NULL. Without the job lock, use only what vm.h allows to any thread. */
Vm *engine_find_vm(Engine *engine, const char *id);

/* An array of such references. */
GPtrArray *engine_list_vms(Engine *engine);

/* Whether the catalog has an entry with this id. */
bool engine_has_entry(Engine *engine, const char *id);

/* How many VMs the catalog has as running. */
size_t engine_count_running_vms(Engine *engine);

/* Room within the limits on how many VMs a home has, and how many of them run. An operation
 * reserves it before it does any work, and frees it after its commit, so that requests which arrive
 * together count together. Members of warm pools count too, but give way. */
typedef struct VmReservation VmReservation;

/* For `count` VMs that are to be made and run. Past a limit, or where the host plainly lacks the
 * memory, this fails with TINE_ERROR_EXHAUSTED and names the setting. */
VmReservation *engine_reserve_new_vms(Engine *engine, size_t count, GError **error);

/* For one that exists, and is to run. If it runs already, it keeps its place. This may block. */
VmReservation *engine_reserve_start(Engine *engine, Entry *vm, GError **error);

/* Whether the limits have room for the members of the warm pools, and so many more. Those reserve
 * nothing, so that they are never the reason for a refusal. */
bool engine_check_room_for_warm_vms(Engine *engine, size_t more, GError **error);

/* Discards the members that the limits no longer have room for, which blocks. Call it before new
 * VMs start, once they have taken the members that they can use. */
void engine_trim_warm_pools(Engine *engine);

void vm_reservation_free(VmReservation *reservation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VmReservation, vm_reservation_free)

/* Adds `change` to the number of callers that want no VM made, resumed or woken. */
void engine_count_start_refusals(Engine *engine, int change);

/* Reserving asks this. A new VM must ask again once it is in the table. */
bool engine_check_starts_allowed(Engine *engine, GError **error);

/* Before reserving a name that a user chose: blocks while another operation is making an entry with
 * it, since that may yet fail. Release `*lock` after the name. Without a name it stays NULL. */
bool engine_lock_name(Engine *engine, LockClass class, const char *name, Lock **lock, Task *task,
                      GError **error);
