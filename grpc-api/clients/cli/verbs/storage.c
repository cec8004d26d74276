/* gc, compact, df and fsck. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/progress.h"
#include "grpc-api/clients/common/output/table.h"
#include "grpc-api/clients/common/rpc/rpc.h"
#include "grpc-api/proto/tine/v1/upkeep.pb-c.h"

#define UPKEEP (&tine__v1__upkeep__descriptor)

typedef struct {
    const char *method;
    Tine__V1__UpkeepEvent__EventCase result_case;
    void (*print)(const void *result);
} UpkeepMethod;

typedef struct {
    Tine__V1__UpkeepEvent__EventCase result_case;
    Progress *progress;
    ProtobufCMessage *result;
} UpkeepCall;

static bool on_event(const void *response, void *data, GError **error)
{
    const Tine__V1__UpkeepEvent *event = response;
    UpkeepCall *call = data;
    if (event->event_case == TINE__V1__UPKEEP_EVENT__EVENT_PROGRESS)
        progress_update(call->progress, event->progress->step, event->progress->done,
                        event->progress->total);
    else if (event->event_case == call->result_case && !call->result)
        call->result = message_copy(&event->usage->base); /* all are in one union */
    return true;
}

static void *upkeep_call(const UpkeepMethod *upkeep, const ProtobufCMessage *request,
                         GError **error)
{
    g_autoptr(Progress) progress = progress_new(PROGRESS_QUIET);
    UpkeepCall call = {upkeep->result_case, progress, NULL};
    g_auto(Rpc) rpc = {.receive = on_event, .data = &call};
    if (!rpc_ask(&rpc, UPKEEP, upkeep->method, request, error) || !rpc_finish(&rpc, error))
        g_clear_pointer(&call.result, message_free);
    else if (!call.result)
        fail(error, TINE_ERROR_FAILED, "the engine ended the call without a result");
    return call.result;
}

/* Prints the result, and returns it. */
static void *upkeep_run(const UpkeepMethod *upkeep, const Invocation *invocation,
                        const ProtobufCMessage *request, GError **error)
{
    ProtobufCMessage *result = upkeep_call(upkeep, request, error);
    if (result && invocation_has(invocation, "json"))
        json_print(result);
    else if (result)
        upkeep->print(result);
    return result;
}

static void add_count(Table *table, const char *label, uint64_t count)
{
    g_autofree char *number = g_strdup_printf("%" PRIu64, count);
    table_add(table, label, number, NULL);
}

static void print_collection(const void *result)
{
    const Tine__V1__Collection *collection = result;
    g_autoptr(Table) table = table_new();
    for (size_t i = 0; i < collection->n_removed_snapshots; i++)
        table_add(table, "removed", collection->removed_snapshots[i], NULL);
    table_add_size(table, "freed in the store", collection->freed_store_bytes);
    table_add_size(table, "freed in the cache", collection->freed_cache_bytes);
    table_print(table);
}

static bool gc_run(Invocation *invocation, GError **error)
{
    static const UpkeepMethod upkeep = {"Collect", TINE__V1__UPKEEP_EVENT__EVENT_COLLECTION,
                                        print_collection};
    Tine__V1__CollectRequest request = TINE__V1__COLLECT_REQUEST__INIT;
    request.cache = invocation_has(invocation, "cache");
    g_autoptr(ProtobufCMessage) result = upkeep_run(&upkeep, invocation, &request.base, error);
    return result != NULL;
}

const Command command_gc = {
    .name = "gc",
    .arguments = "",
    .summary = "Remove the automatic snapshots that nothing needs, and free unused pages now",
    .example = "tine gc --cache",
    .options = OPTIONS(OPTION("cache", 0, NULL, "Also drop every memory image that no VM maps"),
                       &option_json),
    .run = gc_run,
};

static void print_compaction(const void *result)
{
    const Tine__V1__Compaction *compaction = result;
    g_autoptr(Table) table = table_new();
    table_add_size(table, "returned", compaction->returned_bytes);
    table_add_size(table, "store, allocated", compaction->store_allocated_bytes);
    table_print(table);
}

static bool compact_run(Invocation *invocation, GError **error)
{
    static const UpkeepMethod upkeep = {"Compact", TINE__V1__UPKEEP_EVENT__EVENT_COMPACTION,
                                        print_compaction};
    Tine__V1__CompactRequest request = TINE__V1__COMPACT_REQUEST__INIT;
    g_autoptr(ProtobufCMessage) result = upkeep_run(&upkeep, invocation, &request.base, error);
    return result != NULL;
}

const Command command_compact = {
    .name = "compact",
    .arguments = "",
    .summary = "Give the store's free space back to the file system, while VMs run",
    .example = "tine gc && tine compact",
    .options = OPTIONS(&option_json),
    .run = compact_run,
};

static void add_account(Table *table, const char *name, const char *kind,
                        const Tine__V1__Account *account)
{
    g_autofree char *logical = size_format(account->logical_bytes);
    g_autofree char *stored = size_format(account->stored_bytes);
    g_autofree char *exclusive = size_format(account->exclusive_bytes);
    g_autofree char *overlay = account->overlay_bytes ? size_format(account->overlay_bytes) : NULL;
    table_add(table, name, kind, logical, stored, exclusive, overlay, NULL);
}

static void print_usage(const void *result)
{
    const Tine__V1__Usage *usage = result;
    g_autoptr(Table) table = table_new();
    table_add(table, "NAME", "KIND", "LOGICAL", "STORED", "EXCLUSIVE", "OVERLAY", NULL);
    table_mark_headings(table);
    for (size_t i = 0; i < usage->n_entries; i++) {
        const Tine__V1__Account *account = usage->entries[i];
        add_account(table, account->name, enum_word(&tine__v1__kind__descriptor, account->kind),
                    account);
    }
    add_account(table, "(total)", "",
                &(Tine__V1__Account){.logical_bytes = usage->logical_bytes,
                                     .stored_bytes = usage->stored_bytes,
                                     .exclusive_bytes = usage->exclusive_bytes,
                                     .overlay_bytes = usage->overlay_bytes});
    table_add(table, "", NULL);
    table_print(table);

    g_autoptr(Table) folders = table_new();
    table_add_size(folders, "store, in use", usage->store_bytes);
    table_add_size(folders, "store, allocated", usage->store_allocated_bytes);
    table_add_size(folders, "cache", usage->cache_bytes);
    table_print(folders);
}

static bool df_run(Invocation *invocation, GError **error)
{
    static const UpkeepMethod upkeep = {"Measure", TINE__V1__UPKEEP_EVENT__EVENT_USAGE,
                                        print_usage};
    Tine__V1__MeasureRequest request = TINE__V1__MEASURE_REQUEST__INIT;
    g_autoptr(ProtobufCMessage) result = upkeep_run(&upkeep, invocation, &request.base, error);
    return result != NULL;
}

const Command command_df = {
    .name = "df",
    .arguments = "",
    .summary = "Show what takes the space: logical, stored and exclusive bytes",
    .example = "tine df --json",
    .options = OPTIONS(&option_json),
    .run = df_run,
};

static void add_finding(Table *table, const char *label, uint64_t count)
{
    if (count > 0)
        add_count(table, label, count);
}

static void print_health(const void *result)
{
    const Tine__V1__Health *health = result;
    g_autoptr(Table) table = table_new();
    add_count(table, "entries checked", health->checked_entries);
    add_count(table, "pages and nodes checked", health->checked_objects);
    add_count(table, "memory images checked", health->checked_memory_images);
    add_finding(table, "damaged frames", health->damaged_frames);
    add_finding(table, "index entries mended", health->mended_index_entries);
    add_finding(table, "records restored", health->restored_records);
    add_finding(table, "unreadable places", health->unreadable_places);
    add_finding(table, "memory images dropped", health->damaged_memory_images);
    if (health->restored_bytes > 0)
        table_add_size(table, "restored from the cache", health->restored_bytes);
    for (size_t i = 0; i < health->n_damaged_records; i++) {
        g_autofree char *text = g_strdup_printf("%s: it cannot be read; 'tine rm' gives it up",
                                                health->damaged_records[i]);
        table_add(table, "damaged record", text, NULL);
    }
    for (size_t i = 0; i < health->n_damaged; i++) {
        const Tine__V1__Damage *damage = health->damaged[i];
        g_autofree char *label =
            g_strconcat("damaged ", enum_word(&tine__v1__kind__descriptor, damage->kind), NULL);
        g_autofree char *text = g_strdup_printf("%s: %s", damage->name, damage->problem);
        table_add(table, label, text, NULL);
    }
    bool has_lost = health->n_damaged || health->n_damaged_records || health->unreadable_places;
    table_add(table, "result",
              health->clean ? "clean"
              : has_lost    ? "damaged"
                            : "damaged, and now mended with nothing lost",
              NULL);
    table_print(table);
}

static bool fsck_run(Invocation *invocation, GError **error)
{
    static const UpkeepMethod upkeep = {"Check", TINE__V1__UPKEEP_EVENT__EVENT_HEALTH,
                                        print_health};
    Tine__V1__CheckRequest request = TINE__V1__CHECK_REQUEST__INIT;
    auto_message Tine__V1__Health *health = upkeep_run(&upkeep, invocation, &request.base, error);
    if (health && !health->clean)
        invocation->status = EXIT_FAILURE;
    return health != NULL;
}

const Command command_fsck = {
    .name = "fsck",
    .arguments = "",
    .summary = "Verify all that is stored; on damage, name it and exit 1",
    .example = "tine fsck",
    .options = OPTIONS(&option_json),
    .run = fsck_run,
};
