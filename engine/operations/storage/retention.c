/* No content depends on a snapshot, since a VM and an image each name their own. So "needed" means
 * that somebody may yet ask for it: a rollback, an undo, a create or a build. */
#include "engine/operations/storage/retention.h"

#include <inttypes.h>

/* For the steps of a build that failed, or whose image has been replaced. */
#define STEP_LIFE_US (7 * G_TIME_SPAN_DAY)

/* What the snapshots of one VM have shown so far, from the newest back. */
typedef struct {
    size_t snapshots;
    size_t history;
} Tally;

typedef struct {
    int64_t now_us;
    GHashTable *by_id;       /* id -> Entry */
    GHashTable *needed;      /* ids */
    GHashTable *image_disks; /* the roots of the images' disks */
    GHashTable *tallies;     /* a VM's id -> Tally */
    GHashTable *boots;       /* what boot_describe() gave for the newer boots */
} Selection;

static void selection_clear(Selection *selection)
{
    g_hash_table_unref(selection->by_id);
    g_hash_table_unref(selection->needed);
    g_hash_table_unref(selection->image_disks);
    g_hash_table_unref(selection->tallies);
    g_hash_table_unref(selection->boots);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Selection, selection_clear)

static Entry *find(const Selection *selection, const char *id, Kind kind)
{
    Entry *entry = g_hash_table_lookup(selection->by_id, id);
    return entry && entry_kind(entry) == kind ? entry : NULL;
}

static GBytes *root_of(const Record__Tree *tree)
{
    return g_bytes_new_static(tree->root.data, tree->root.len);
}

/* VMs */

/* Older checkpoints answer to the schedule, although `undo` could reach them. */
static void keep_for_vm(Selection *selection, Entry *vm)
{
    g_hash_table_add(selection->needed, vm->parent);
    for (size_t i = 0; i < vm->vm->n_undo; i++) {
        Entry *target = find(selection, vm->vm->undo[i], KIND_SNAPSHOT);
        if (target && (!target->snapshot->occasion || i == vm->vm->n_undo - 1))
            g_hash_table_add(selection->needed, target->id);
    }
}

bool retention_has_limits(const Record__Vm *vm)
{
    return vm->schedule && (vm->schedule->keep_last > 0 || vm->schedule->keep_for_ms > 0);
}

static bool schedule_keeps(const Record__Vm *vm, size_t newer_count, int64_t age_us)
{
    return !retention_has_limits(vm) || newer_count < vm->schedule->keep_last ||
           (uint64_t)MAX(age_us, 0) / 1000 < vm->schedule->keep_for_ms;
}

/* A VM's newest snapshot is not its parent after an undo, and then has what was undone. */
static bool vm_needs(Selection *selection, Entry *snapshot)
{
    Entry *vm = find(selection, snapshot->snapshot->vm_id, KIND_VM);
    if (!vm)
        return false;
    Tally *tally = g_hash_table_lookup(selection->tallies, vm->id);
    if (!tally)
        g_hash_table_insert(selection->tallies, vm->id, tally = g_new0(Tally, 1));

    bool is_newest = tally->snapshots++ == 0;
    bool is_kept =
        snapshot->snapshot->occasion &&
        schedule_keeps(vm->vm, tally->history++, selection->now_us - snapshot->created_unix_us);
    return is_newest || is_kept;
}

/* Images */

/* What tells two boots apart, short of an upgrade. */
static char *boot_describe(Entry *boot)
{
    const Record__Profile *profile = boot->snapshot->profile;
    return g_strdup_printf("%s %" PRIu64 " %" PRIu32 " %" PRIu64 " %d %d %s", boot->image_id,
                           profile->memory_bytes, profile->cpus, profile->disk_bytes,
                           profile->accelerator, profile->nested,
                           profile->keeps_cpu_model ? profile->cpu_model : "");
}

static bool image_needs(Selection *selection, Entry *boot)
{
    return find(selection, boot->image_id, KIND_IMAGE) &&
           g_hash_table_add(selection->boots, boot_describe(boot));
}

/* A build reaches a step only through those before it, which are older, and so are judged later. */
static bool build_needs(Selection *selection, Entry *step)
{
    g_autoptr(GBytes) root = root_of(step->snapshot->content->disk);
    bool is_recent = selection->now_us - step->created_unix_us < STEP_LIFE_US &&
                     find(selection, step->image_id, KIND_IMAGE);
    if (!is_recent && !g_hash_table_contains(selection->image_disks, root) &&
        !g_hash_table_contains(selection->needed, step->id))
        return false;
    g_hash_table_add(selection->needed, step->parent);
    return true;
}

/* The verdict */

/* For each snapshot in turn, from the newest back. */
static bool is_needed(Selection *selection, Entry *snapshot)
{
    const Record__Snapshot *record = snapshot->snapshot;
    bool has_use = *record->boot_key    ? image_needs(selection, snapshot)
                   : *record->build_key ? build_needs(selection, snapshot)
                                        : vm_needs(selection, snapshot);
    return has_use || !record->automatic || g_hash_table_contains(selection->needed, snapshot->id);
}

static bool is_history(const Selection *selection, Entry *snapshot)
{
    return snapshot->snapshot->occasion && find(selection, snapshot->snapshot->vm_id, KIND_VM);
}

GPtrArray *retention_find_surplus(GPtrArray *entries, Surplus wanted, int64_t now_unix_us)
{
    g_auto(Selection) selection = {
        .now_us = now_unix_us,
        .by_id = g_hash_table_new(g_str_hash, g_str_equal),
        .needed = g_hash_table_new(g_str_hash, g_str_equal),
        .image_disks =
            g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL),
        .tallies = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free),
        .boots = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    for (size_t i = 0; i < entries->len; i++)
        g_hash_table_insert(selection.by_id, ((Entry *)entries->pdata[i])->id, entries->pdata[i]);
    for (size_t i = 0; i < entries->len; i++) {
        Entry *entry = entries->pdata[i];
        if (entry_kind(entry) == KIND_VM)
            keep_for_vm(&selection, entry);
        else if (entry_kind(entry) == KIND_IMAGE)
            g_hash_table_add(selection.image_disks, root_of(entry->image->disk));
    }

    GPtrArray *surplus = entry_array_new();
    for (size_t i = entries->len; i-- > 0;) {
        Entry *entry = entries->pdata[i];
        if (entry_kind(entry) == KIND_SNAPSHOT && !is_needed(&selection, entry) &&
            (wanted == SURPLUS_ANY || is_history(&selection, entry)))
            g_ptr_array_add(surplus, (void *)entry_ref(entry));
    }
    return surplus;
}
