/* A recording may have come from anybody. Its profile, log and clocks are checked before QEMU sees
 * them, and the guest is given no network, policy or secret. */
#include "engine/operations/replay/replay.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/core/core.h"
#include "engine/core/draft.h"
#include "engine/core/scratch.h"
#include "engine/operations/replay/clocks.h"
#include "engine/operations/replay/log.h"
#include "engine/operations/replay/playback.h"
#include "engine/qemu/stepping.h"
#include "snapshot/label.h"

enum {
    MAX_DEVICE_STATE_BYTES = 64 << 20
};

void replay_free(Replay *replay)
{
    entry_unref(replay->recording);
    g_clear_pointer(&replay->snapshot, entry_unref);
    g_free(replay->divergence);
    g_free(replay);
}

static bool check_recording(const Record__Recording *recording, GError **error)
{
    const Record__Profile *profile = recording->profile;
    const Record__Content *content = recording->content;
    if (recording->version != RECORDING_VERSION && recording->version != RECORDING_VERSION_ADAPTIVE)
        return fail(error, TINE_ERROR_UNSUPPORTED, "it has version %u, which needs a newer Tine",
                    recording->version);
    if (profile->accelerator != RECORD__ACCELERATOR__ACCELERATOR_TCG || profile->cpus != 1 ||
        content->memory->size_bytes != profile->memory_bytes || profile->memory_bytes == 0 ||
        content->disk->size_bytes != profile->disk_bytes ||
        content->devices->size_bytes > MAX_DEVICE_STATE_BYTES ||
        recording->log->size_bytes > LOG_MAX_BYTES)
        return fail(error, TINE_ERROR_DAMAGED, "its record is malformed");
    return true;
}

static GBytes *load_log(Store *store, const Record__Recording *recording, uint64_t *instructions,
                        GError **error)
{
    Tree tree = tree_from_record(recording->log);
    g_autoptr(GBytes) log = tree_to_bytes(store, &tree, error);
    return log && log_check(g_bytes_get_data(log, NULL), g_bytes_get_size(log), instructions, error)
               ? g_steal_pointer(&log)
               : NULL;
}

/* The log may have events after its last instruction, and QEMU does not say when it has got through
 * them. So a difference counts only once it has lasted. */
static bool compare(Replay *replay, Playback *playback, GError **error)
{
    static const unsigned idle_looks[] = {0, 4, 60}; /* 3 s in all, on an idle host */
    Outcome *outcome = &replay->outcome;
    g_autofree char *differences = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(idle_looks) && (i == 0 || differences); i++) {
        if (!playback_linger(playback, idle_looks[i], error))
            return false;
        if (playback->trouble)
            return true;
        g_autoptr(Ingest) unkept = ingest_new(home_store(playback->rig->process->home));
        if (!rig_capture(playback->rig, unkept, &outcome->content, error))
            return false;
        outcome->instructions = playback->instructions;
        outcome->summary = transcript_summary(playback->transcript);
        Record__Outcome record = outcome_to_record(outcome);
        g_free(differences);
        differences = outcome_list_differences(replay->recording->recording->outcome, &record);
    }
    replay->completed = true;
    if (differences)
        replay->divergence = g_strconcat("it diverged in: ", differences, NULL);
    return true;
}

static bool capture_whole(Rig *rig, Ingest *ingest, Content *content, GError **error)
{
    Machine *machine = rig->process->machine;
    auto_fd int fd = machine_make_devices_file(machine, error);
    if (fd < 0 || !machine_pause(machine, error))
        return false;
    machine_begin_save(machine);
    g_autoptr(GBytes) counted = machine_finish_save(machine, fd, error);
    g_autoptr(GBytes) devices = counted ? clocks_to_ordinary(counted, error) : NULL;
    return devices && rig_capture(rig, ingest, content, error) &&
           tree_from_bytes(ingest, g_bytes_get_data(devices, NULL), g_bytes_get_size(devices),
                           &content->devices, error);
}

static Entry *keep_end(Engine *engine, Entry *source, Rig *rig, char *name, GError **error)
{
    Content content = {.has_placeholders = source->recording->content->has_placeholders};
    g_autoptr(Ingest) ingest = ingest_new(engine_store(engine));
    if (!capture_whole(rig, ingest, &content, error) || !fault_check("replay.commit", error))
        return NULL;

    ContentDraft content_draft;
    Record__Snapshot snapshot = RECORD__SNAPSHOT__INIT;
    snapshot.profile = source->recording->profile;
    snapshot.content = content_to_record(&content, &content_draft);
    snapshot.added_bytes = ingest_added_bytes(ingest);
    snapshot.vm_id = source->recording->vm_id;
    snapshot.audit_position = source->recording->audit_position;

    g_autofree char *id = id_generate();
    g_autoptr(GPtrArray) labels = labels_inherit(source, NULL);
    Record__Entry draft = entry_draft(id, name, labels);
    draft.parent = source->parent;
    entry_draft_inherit_image(&draft, source);
    draft.kind_case = RECORD__ENTRY__KIND_SNAPSHOT;
    draft.snapshot = &snapshot;
    return catalog_commit_one(engine_catalog(engine), &draft, ingest, error);
}

static void blame_version(Replay *replay, Machine *machine)
{
    g_autofree char *version = machine_qemu_version(machine);
    g_autofree char *what = replay->divergence;
    replay->divergence =
        g_str_equal(version, replay->recording->recording->qemu_version)
            ? g_steal_pointer(&what)
            : g_strdup_printf("%s; it was not recorded with this QEMU, %s", what, version);
}

/* `snapshot_name` may be NULL. */
static bool play(Replay *replay, Engine *engine, const ReplayOptions *options, char *snapshot_name,
                 Task *task, GError **error)
{
    const Record__Recording *recording = replay->recording->recording;
    g_autoptr(Debugger) debugger =
        options->listening ? debugger_listen(options->debugger_port, error) : NULL;
    if (options->listening && !debugger)
        return false;
    Playback playback = {
        .cue = {recording->nonce, recording->stream}, .debugger = debugger, .task = task};
    g_autoptr(GBytes) log = load_log(engine_store(engine), recording, &playback.length, error);
    RigSpec spec = {debugger ? DOMAIN_DEBUG : DOMAIN_REPLAY,
                    recording->profile,
                    content_from_record(recording->content),
                    NULL,
                    log,
                    recording->version};
    spec.content.network = (Tree){0};
    g_autoptr(ScratchVm) vm = log ? scratch_vm_new(engine, &spec.content.disk, error) : NULL;
    if (!vm)
        return false;

    spec.disk = vm->disk;
    g_autoptr(Rig) rig = playback.rig = rig_new(engine_platform(engine), &spec, task, error);
    g_autoptr(Transcript) transcript = playback.transcript =
        transcript_new(options->output, options->data);
    if (!rig || (debugger && !options->listening(debugger_address(debugger), options->data, error)))
        return false;
    bool played = playback_run(&playback, error) && compare(replay, &playback, error);
    if (playback.trouble)
        replay->divergence = playback.trouble;
    if (!played)
        return false;

    if (replay->divergence)
        blame_version(replay, rig->process->machine);
    if (replay->divergence || !snapshot_name)
        return true;
    replay->snapshot = keep_end(engine, replay->recording, rig, snapshot_name, error);
    return replay->snapshot != NULL;
}

static bool replay_run(Replay *replay, Engine *engine, const ReplayOptions *options, Task *task,
                       GError **error)
{
    if (!check_recording(replay->recording->recording, error))
        return false;
    const char *name = text_or_null(options->snapshot);
    g_autoptr(Claim) claim =
        name ? catalog_claim(engine_catalog(engine), KIND_SNAPSHOT, name, NULL, error) : NULL;
    g_autoptr(VmReservation) room =
        claim || !name ? engine_reserve_new_vms(engine, 1, error) : NULL;
    return room && play(replay, engine, options, claim ? claim_name(claim, 0) : NULL, task, error);
}

Replay *engine_replay(Engine *engine, const ReplayOptions *options, Task *task, GError **error)
{
    Entry *recording =
        catalog_resolve(engine_catalog(engine), options->recording, KIND_RECORDING, error);
    if (!recording)
        return NULL;
    g_autoptr(Replay) replay = g_new(Replay, 1);
    *replay = (Replay){.recording = recording};
    if (replay_run(replay, engine, options, task, error))
        return g_steal_pointer(&replay);
    fail_context(error, "cannot replay '%s'", recording->name);
    return NULL;
}
