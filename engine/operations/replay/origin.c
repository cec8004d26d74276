#include "engine/operations/replay/origin.h"

#include "engine/core/draft.h"
#include "engine/core/scratch.h"

static bool check_recordable(const Record__Profile *profile, bool has_memory, GError **error)
{
    const char *obstacle = !has_memory ? "it has no memory to go on from"
                           : profile->accelerator != RECORD__ACCELERATOR__ACCELERATOR_TCG
                               ? "it runs under KVM"
                           : profile->cpus != 1 ? "it has more than one CPU"
                                                : NULL;
    return !obstacle ||
           fail(error, TINE_ERROR_WRONG_STATE,
                "%s, and recording needs a live guest under TCG with one CPU; make one with 'tine "
                "create --accel tcg', or use 'tine record --cold' to boot this one's disk first",
                obstacle);
}

static Entry *boot(Engine *engine, Entry *given, Task *task, GError **error)
{
    Record__Profile profile = *given->snapshot->profile;
    profile.accelerator = RECORD__ACCELERATOR__ACCELERATOR_TCG;
    profile.cpus = 1;
    Tree disk = tree_from_record(given->snapshot->content->disk);
    g_autoptr(Launch) launch =
        launch_prepare(engine_platform(engine), &profile, NULL, 1, task, error);
    g_autoptr(ScratchVm) vm = launch ? scratch_vm_new(engine, &disk, error) : NULL;
    if (!vm || !guest_start(vm, launch, "boot", NULL, task, error))
        return NULL;

    Record__Entry entry = entry_draft(vm->id, given->name, NULL);
    VmDraft stand_in;
    vm_draft_init(&stand_in, &entry);
    vm_draft_set_running(&stand_in, vm, launch);
    return scratch_snapshot_capture(engine, vm, &stand_in.entry, error);
}

Origin *origin_take(Engine *engine, Entry *source, bool cold, Task *task, GError **error)
{
    bool is_vm = entry_kind(source) == KIND_VM;
    if (is_vm && !cold && !check_recordable(source->vm->profile, true, error))
        return NULL;
    Entry *given = scratch_snapshot_take(engine, source, task, error);
    if (!given)
        return NULL;
    const Record__Snapshot *record = given->snapshot;
    g_autoptr(Origin) origin = g_new(Origin, 1);
    *origin = (Origin){
        .given = given,
        .parent = is_vm ? given->parent : given->id,
        .added_bytes = is_vm ? record->added_bytes : 0,
    };
    if (cold)
        origin->moment = boot(engine, given, task, error);
    else if (check_recordable(record->profile, record->content->memory, error))
        origin->moment = entry_ref(given);
    if (!origin->moment)
        return NULL;
    origin->added_bytes += cold ? origin->moment->snapshot->added_bytes : 0;
    return g_steal_pointer(&origin);
}

void origin_free(Origin *origin)
{
    g_clear_pointer(&origin->moment, entry_unref);
    entry_unref(origin->given);
    g_free(origin);
}
