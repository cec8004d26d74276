/* tine.v1.Upkeep */
#include "engine/operations/storage/storage.h"
#include "grpc-api/proto/tine/v1/upkeep.pb-c.h"
#include "grpc-api/server/calls/convert.h"
#include "grpc-api/server/services/services.h"

static Tine__V1__UpkeepEvent *event_new(Tine__V1__UpkeepEvent__EventCase kind)
{
    Tine__V1__UpkeepEvent *event = message_new(&tine__v1__upkeep_event__descriptor);
    event->event_case = kind;
    return event;
}

static Tine__V1__Kind kind_to_api(Entry *entry)
{
    switch (entry_kind(entry)) {
    case KIND_VM:
        return TINE__V1__KIND__KIND_VM;
    case KIND_SNAPSHOT:
        return TINE__V1__KIND__KIND_SNAPSHOT;
    case KIND_RECORDING:
        return TINE__V1__KIND__KIND_RECORDING;
    default:
        return TINE__V1__KIND__KIND_IMAGE;
    }
}

static void *collect(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__CollectRequest *request = message;
    g_autoptr(Collection) done = engine_collect(engine, request->cache, task, error);
    Footprint footprint;
    if (!done || !engine_footprint(engine, &footprint, error))
        return NULL;
    Tine__V1__UpkeepEvent *event = event_new(TINE__V1__UPKEEP_EVENT__EVENT_COLLECTION);
    Tine__V1__Collection *result = event->collection =
        message_new(&tine__v1__collection__descriptor);
    result->removed_snapshots =
        texts_to_api(done->removed_snapshots, g_strv_length(done->removed_snapshots),
                     &result->n_removed_snapshots);
    result->freed_store_bytes = done->freed_store_bytes;
    result->freed_cache_bytes = done->freed_cache_bytes;
    result->store_bytes = footprint.store_bytes;
    result->cache_bytes = footprint.cache_bytes;
    return event;
}

static void *compact(Engine *engine, const void *request, Task *task, GError **error)
{
    uint64_t returned_bytes;
    Footprint footprint;
    if (!engine_compact(engine, &returned_bytes, task, error) ||
        !engine_footprint(engine, &footprint, error))
        return NULL;
    Tine__V1__UpkeepEvent *event = event_new(TINE__V1__UPKEEP_EVENT__EVENT_COMPACTION);
    event->compaction = message_new(&tine__v1__compaction__descriptor);
    event->compaction->returned_bytes = returned_bytes;
    event->compaction->store_allocated_bytes = footprint.store_allocated_bytes;
    return event;
}

static Tine__V1__Damage *damage_to_api(const DamagedEntry *damaged)
{
    Tine__V1__Damage *damage = message_new(&tine__v1__damage__descriptor);
    damage->kind = kind_to_api(damaged->entry);
    damage->id = text_to_api(damaged->entry->id);
    damage->name = text_to_api(damaged->entry->name);
    damage->problem = text_to_api(damaged->problem);
    return damage;
}

static void *check(Engine *engine, const void *request, Task *task, GError **error)
{
    g_autoptr(Health) health = engine_check(engine, task, error);
    if (!health)
        return NULL;
    const Findings *findings = health->findings;
    Tine__V1__UpkeepEvent *event = event_new(TINE__V1__UPKEEP_EVENT__EVENT_HEALTH);
    Tine__V1__Health *result = event->health = message_new(&tine__v1__health__descriptor);
    result->clean =
        findings_are_clean(findings) && health->damaged_images == 0 && health->restored_bytes == 0;
    result->n_damaged = findings->damaged_entries->len;
    result->damaged = g_new(Tine__V1__Damage *, result->n_damaged);
    for (size_t i = 0; i < result->n_damaged; i++)
        result->damaged[i] = damage_to_api(findings->damaged_entries->pdata[i]);
    result->damaged_records =
        texts_to_api(findings->damaged_records, g_strv_length(findings->damaged_records),
                     &result->n_damaged_records);
    result->damaged_frames = findings->store.damaged_frames;
    result->mended_index_entries = findings->store.mended_index_entries;
    result->unreadable_places = findings->store.unreadable_places;
    result->damaged_memory_images = health->damaged_images;
    result->restored_bytes = health->restored_bytes;
    result->restored_records = findings->restored_records;
    result->checked_entries = findings->entry_count;
    result->checked_objects = findings->store.objects;
    result->checked_memory_images = health->checked_images;
    return event;
}

static Tine__V1__Account *account_to_api(Engine *engine, Entry *entry, const Usage *usage)
{
    Tine__V1__Account *account = message_new(&tine__v1__account__descriptor);
    account->kind = kind_to_api(entry);
    account->id = text_to_api(entry->id);
    account->name = text_to_api(entry->name);
    account->logical_bytes = usage->logical_bytes;
    account->stored_bytes = usage->stored_bytes;
    account->exclusive_bytes = usage->exclusive_bytes;
    account->overlay_bytes = engine_overlay_bytes(engine, entry);
    return account;
}

static void *measure(Engine *engine, const void *request, Task *task, GError **error)
{
    g_autoptr(UsageReport) usage = engine_measure(engine, task, error);
    Footprint footprint;
    if (!usage || !engine_footprint(engine, &footprint, error))
        return NULL;
    Tine__V1__UpkeepEvent *event = event_new(TINE__V1__UPKEEP_EVENT__EVENT_USAGE);
    Tine__V1__Usage *result = event->usage = message_new(&tine__v1__usage__descriptor);
    result->store_bytes = footprint.store_bytes;
    result->store_allocated_bytes = footprint.store_allocated_bytes;
    result->cache_bytes = footprint.cache_bytes;
    result->logical_bytes = usage->total.logical_bytes;
    result->stored_bytes = usage->total.stored_bytes;
    result->exclusive_bytes = usage->total.exclusive_bytes;
    result->n_entries = usage->entries->len;
    result->entries = g_new(Tine__V1__Account *, result->n_entries);
    for (size_t i = 0; i < result->n_entries; i++) {
        result->entries[i] = account_to_api(engine, usage->entries->pdata[i], &usage->usages[i]);
        result->overlay_bytes += result->entries[i]->overlay_bytes;
    }
    return event;
}

static const Method methods[] = {
    {"Collect", serve_on_worker, .answer = collect},
    {"Compact", serve_on_worker, .answer = compact},
    {"Check", serve_on_worker, .answer = check},
    {"Measure", serve_on_worker, .answer = measure},
    {0},
};

const Service upkeep_service = {&tine__v1__upkeep__descriptor, methods};
