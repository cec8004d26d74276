/* A recording may have come from anybody. Its profile, log and clocks are checked before QEMU sees
 * them, and the guest is given no network, policy or secret.
 *
 * QEMU does not notice most divergences. A guest that diverges may wait for ever for an event that
 * is not next in the log, so its instruction count is polled. Otherwise it runs to the end of the
 * log, and its outcome differs from the recorded one.
 *
 * A guest that has not diverged can stand still too: it may not pass the instruction at which a
 * disk request ended until that request has ended again. The host can take any time over one, so
 * such a wait does not count as a stall. */
#include "engine/operations/replay/replay.h"

#include <inttypes.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/core/draft.h"
#include "engine/core/scratch.h"
#include "engine/operations/replay/clocks.h"
#include "engine/operations/replay/debugger.h"
#include "engine/operations/replay/log.h"
#include "engine/operations/replay/replay-machine.h"
#include "engine/qemu/machine.h"
#include "snapshot/label.h"

enum {
    POLL_INTERVAL_MS = 50,
    QUERY_TIMEOUT_MS = 1000,
    EXIT_NOTICE_MS = 5000,
    /* Waits are counted in polls and not in time, so that a busy host does not look like a stall.
     * This is 10 s on an idle host. */
    MAX_IDLE_POLLS = 200,
    MAX_UNANSWERED_POLLS = 60,
};

typedef struct {
    ReplayMachine *qemu;
    Transcript *transcript;
    CommandStream command;
    uint64_t length;    /* of the log, in instructions */
    Debugger *debugger; /* which is to start the guest; may be NULL */
    Task *task;

    uint64_t instructions; /* executed so far */
    char *divergence;      /* why the guest will not reach the end of the log */
} Playback;

typedef struct {
    unsigned idle; /* polls in a row that found no progress, and no disk request under way */
    unsigned unanswered;
} PollCounts;

static bool read_agent_output(Playback *playback, GError **error)
{
    uint8_t bytes[LINK_CHUNK_BYTES];
    for (ssize_t size; (size = read(playback->qemu->from_agent_fd, bytes, sizeof bytes)) > 0;)
        if (!transcript_add_bytes(playback->transcript, &playback->command, bytes, size, error) ||
            !task_check(playback->task, error))
            return false;
    return true;
}

static bool serve_until_next_poll(Playback *playback, GError **error)
{
    int64_t until_ms = g_get_monotonic_time() / 1000 + POLL_INTERVAL_MS;
    for (int64_t left_ms; (left_ms = until_ms - g_get_monotonic_time() / 1000) > 0;) {
        struct pollfd watches[1 + DEBUGGER_WATCHES] = {
            {.fd = playback->qemu->from_agent_fd, .events = POLLIN}};
        if (playback->debugger)
            debugger_watch(playback->debugger, watches + 1);
        poll(watches, playback->debugger ? G_N_ELEMENTS(watches) : 1, (int)left_ms);
        if (playback->debugger)
            debugger_serve(playback->debugger, playback->qemu->process->machine);
        if (!read_agent_output(playback, error))
            return false;
    }
    return task_check(playback->task, error);
}

static void note_divergence(Playback *playback, const char *what, const char *why)
{
    playback->divergence = g_strdup_printf("%s after %" PRIu64 " of %" PRIu64 " instructions: %s",
                                           what, playback->instructions, playback->length, why);
}

static void note_end(Playback *playback)
{
    Machine *machine = playback->qemu->process->machine;
    MachineEnd end = machine_await_end(machine, EXIT_NOTICE_MS);
    g_autofree char *message = end == MACHINE_DIED ? machine_last_error(machine) : NULL;
    g_autofree char *why = g_strjoin(": ", machine_describe_end(end), message, NULL);
    note_divergence(playback, "it diverged", why);
}

static void poll_progress(Playback *playback, PollCounts *polls)
{
    Machine *machine = playback->qemu->process->machine;
    uint64_t before = playback->instructions;
    bool paused = false;
    bool awaits_disk = replay_machine_awaits_disk(playback->qemu);
    g_autoptr(GError) cause = NULL;
    if (machine_count_instructions(machine, QUERY_TIMEOUT_MS, &playback->instructions, &cause) &&
        (!playback->debugger || machine_is_paused(machine, QUERY_TIMEOUT_MS, &paused, &cause))) {
        bool idle = !paused && !awaits_disk && playback->instructions == before;
        *polls = (PollCounts){.idle = idle ? polls->idle + 1 : 0};
    } else if (cause->code == TINE_ERROR_TIMEOUT) {
        polls->unanswered++;
    } else {
        note_end(playback);
    }

    if (polls->idle == MAX_IDLE_POLLS)
        note_divergence(playback, "it stalled", "the guest waits for what the log does not have");
    else if (polls->unanswered == MAX_UNANSWERED_POLLS)
        note_divergence(playback, "it stalled", "QEMU does not answer");
    else if (!paused)
        task_report(playback->task, "Replaying", playback->instructions, playback->length);
}

/* Returns once the guest has executed the whole log, or has diverged. */
static bool playback_run(Playback *playback, GError **error)
{
    if (!playback->debugger && !machine_resume(playback->qemu->process->machine, error))
        return false;
    for (PollCounts polls = {0};
         !playback->divergence && playback->instructions < playback->length;) {
        if (!serve_until_next_poll(playback, error))
            return false;
        poll_progress(playback, &polls);
    }
    return read_agent_output(playback, error);
}

/* For the events that follow the last instruction: returns once so many polls in a row have found
 * QEMU idle. */
static bool playback_await_idle(Playback *playback, unsigned idle_polls, GError **error)
{
    for (PollCounts polls = {0}; !playback->divergence && polls.idle < idle_polls;) {
        if (!serve_until_next_poll(playback, error))
            return false;
        poll_progress(playback, &polls);
    }
    return read_agent_output(playback, error);
}

/* The verb */

void replay_free(Replay *replay)
{
    entry_unref(replay->recording);
    g_clear_pointer(&replay->snapshot, entry_unref);
    g_free(replay->divergence);
    g_free(replay);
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
static bool compare_outcome(Replay *replay, Playback *playback, GError **error)
{
    static const unsigned idle_polls[] = {0, 4, 60}; /* 3 s in all, on an idle host */
    RunOutcome *outcome = &replay->outcome;
    g_autofree char *differences = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(idle_polls) && (i == 0 || differences); i++) {
        if (!playback_await_idle(playback, idle_polls[i], error))
            return false;
        if (playback->divergence)
            return true;
        g_autoptr(Ingest) discarded = ingest_new(home_store(playback->qemu->process->home));
        if (!replay_machine_capture(playback->qemu, discarded, &outcome->content, error))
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

static bool capture_whole(ReplayMachine *qemu, Ingest *ingest, Content *content, GError **error)
{
    Machine *machine = qemu->process->machine;
    auto_fd int fd = machine_make_devices_file(machine, error);
    if (fd < 0 || !machine_pause(machine, error))
        return false;
    machine_begin_save(machine);
    g_autoptr(GBytes) counted = machine_finish_save(machine, fd, error);
    g_autoptr(GBytes) devices = counted ? clocks_to_ordinary(counted, error) : NULL;
    return devices && replay_machine_capture(qemu, ingest, content, error) &&
           tree_from_bytes(ingest, g_bytes_get_data(devices, NULL), g_bytes_get_size(devices),
                           &content->devices, error);
}

static Entry *commit_end_state(Engine *engine, Entry *source, ReplayMachine *qemu, char *name,
                               GError **error)
{
    Content content = {.has_placeholders = source->recording->content->has_placeholders};
    g_autoptr(Ingest) ingest = ingest_new(engine_store(engine));
    if (!capture_whole(qemu, ingest, &content, error) || !fault_check("replay.commit", error))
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

static void note_qemu_version(Replay *replay, Machine *machine)
{
    g_autofree char *version = machine_qemu_version(machine);
    g_autofree char *what = replay->divergence;
    replay->divergence =
        g_str_equal(version, replay->recording->recording->qemu_version)
            ? g_steal_pointer(&what)
            : g_strdup_printf("%s; it was not recorded with this QEMU, %s, and needs the one that "
                              "'tine inspect' names",
                              what, version);
}

static bool explain_other_log_format(GError **error)
{
    if (!error || !strstr((*error)->message, "invalid input log file version"))
        return false;
    g_clear_error(error);
    return fail(error, TINE_ERROR_UNSUPPORTED,
                "this QEMU cannot read its log; it needs the version that 'tine inspect' names");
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
        .command = {recording->nonce, recording->stream}, .debugger = debugger, .task = task};
    g_autoptr(GBytes) log = load_log(engine_store(engine), recording, &playback.length, error);
    ReplayMachineSpec spec = {debugger ? DOMAIN_DEBUG : DOMAIN_REPLAY, recording->profile,
                              content_from_record(recording->content), NULL, log};
    spec.content.network = (Tree){0};
    g_autoptr(ScratchVm) vm = log ? scratch_vm_new(engine, &spec.content.disk, error) : NULL;
    if (!vm)
        return false;

    spec.disk = vm->disk;
    g_autoptr(ReplayMachine) qemu = playback.qemu =
        replay_machine_new(engine_platform(engine), &spec, task, error);
    g_autoptr(Transcript) transcript = playback.transcript =
        transcript_new(options->output, options->data);
    if (!qemu)
        return explain_other_log_format(error);
    if (debugger && !options->listening(debugger_address(debugger), options->data, error))
        return false;
    bool played = playback_run(&playback, error) && compare_outcome(replay, &playback, error);
    if (playback.divergence)
        replay->divergence = playback.divergence;
    if (!played)
        return false;

    if (replay->divergence)
        note_qemu_version(replay, qemu->process->machine);
    if (replay->divergence || !snapshot_name)
        return true;
    replay->snapshot = commit_end_state(engine, replay->recording, qemu, snapshot_name, error);
    return replay->snapshot != NULL;
}

static bool replay_run(Replay *replay, Engine *engine, const ReplayOptions *options, Task *task,
                       GError **error)
{
    if (!recording_check(replay->recording->recording, error))
        return false;
    const char *name = text_or_null(options->snapshot);
    g_autoptr(NameReservation) reserved =
        name ? catalog_reserve_name(engine_catalog(engine), KIND_SNAPSHOT, name, NULL, error)
             : NULL;
    g_autoptr(VmReservation) reservation =
        reserved || !name ? engine_reserve_new_vms(engine, 1, error) : NULL;
    return reservation && play(replay, engine, options,
                               reserved ? name_reservation_get(reserved, 0) : NULL, task, error);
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
