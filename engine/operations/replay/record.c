/* The fork that is recorded is an ordinary VM to the agent, the network and the audit, but has no
 * entry, and its process is a rig's. All that the engine says to it is in the log, from the first
 * Hello on, and so its new clock, randomness and identity are replayed too. */
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "engine/core/core.h"
#include "engine/core/draft.h"
#include "engine/core/scratch.h"
#include "engine/link/conversation.h"
#include "engine/operations/network/policy.h"
#include "engine/operations/replay/bridge.h"
#include "engine/operations/replay/log.h"
#include "engine/operations/replay/origin.h"
#include "engine/operations/replay/replay.h"
#include "engine/qemu/stepping.h"
#include "engine/vm/guest.h"
#include "snapshot/label.h"

enum {
    ANSWER_TIMEOUT_MS = 120 * 1000,
    REST_US = 50 * 1000,
    /* While QEMU counts instructions, the TSC counts nanoseconds. */
    COUNTED_TSC_KHZ = 1000 * 1000,
};

typedef struct {
    Engine *engine;
    const RecordOptions *options;
    Task *task;
    Entry *source;
    char *name;
    Origin *origin;
    Content start;
    Vm *vm;
    Rig *rig;

    Cue cue;
    Outcome outcome;
    uint64_t duration_ms;
    bool committed;
} Take;

static void take_clear(Take *take)
{
    if (take->vm)
        network_detach(take->vm->network);
    g_clear_pointer(&take->rig, rig_free);
    g_clear_pointer(&take->vm, take->committed ? vm_discard : scratch_vm_free);
    g_clear_pointer(&take->origin, origin_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Take, take_clear)

static bool make_fork(Take *take, GError **error)
{
    const Record__Snapshot *given = take->origin->given->snapshot;
    g_autoptr(Policy) policy =
        policy_inherit(take->engine, take->origin->given, &take->options->policy, error);
    g_autofree char *id = id_generate();
    TrailOrigin trail = {given->vm_id, given->audit_position};
    VmSpec spec = {id, take->name, policy, *trail.vm_id ? &trail : NULL};
    take->vm = policy ? vm_new(engine_platform(take->engine), &spec, NULL, NULL, error) : NULL;
    if (!take->vm)
        return false;
    trail_note_lifecycle(take->vm->trail, "forked", take->source->name);
    policy_note(take->vm, true);
    take->start = content_from_record(take->origin->moment->snapshot->content);
    return vm_create_disk(take->vm, &take->start.disk, error);
}

static bool load_fork(Take *take, GError **error)
{
    RigSpec spec = {DOMAIN_RECORD, take->origin->moment->snapshot->profile,
                    take->start,   take->vm->disk,
                    NULL,          RECORDING_VERSION};
    take->rig = rig_new(engine_platform(take->engine), &spec, take->task, error);
    if (!take->rig)
        return false;
    Machine *machine = take->rig->process->machine;
    int fd = machine_connect(machine, DOMAIN_NETWORK_SOCKET, error);
    g_autofree char *state_path = machine_path(machine, "network.state");
    return fd >= 0 && network_attach(take->vm->network, fd, take->rig->network, state_path, error);
}

/* `transcript` may be NULL. */
static bool execute(Take *take, Agent__Start *start, Transcript *transcript, GError **error)
{
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_EXEC;
    request.exec = start;
    g_autoptr(Conversation) conversation = conversation_open(
        take->vm->link, &request, &agent__process_event__descriptor, take->task, error);
    if (!conversation)
        return false;
    for (const void *event; conversation_receive(conversation, &event, error);)
        if (!event || (transcript && !transcript_add(transcript, event, error)))
            return !event;
    return false;
}

/* A guest that lacks the program, or fails at it, is recorded all the same. */
static bool run_chore(Take *take, char **command, GError **error)
{
    Agent__Start start = AGENT__START__INIT;
    start.command = command;
    start.n_command = g_strv_length(command);
    start.user = "0";
    start.directory = "/";
    start.timeout_ms = ANSWER_TIMEOUT_MS;
    return execute(take, &start, NULL, error);
}

static bool greet(Take *take, GError **error)
{
    const GuestSetup setup = {"fork", take->name, COUNTED_TSC_KHZ, take->start.has_placeholders};
    return guest_upgrade_agent(take->vm, take->task, error) &&
           guest_set_up(take->vm, &setup, take->task, error);
}

static bool run_command(Take *take, GError **error)
{
    Machine *machine = take->rig->process->machine;
    g_autoptr(Transcript) transcript = transcript_new(take->options->output, take->options->data);
    g_autoptr(Bridge) bridge = bridge_new(take->vm->link, take->rig, error);
    int64_t began_us = g_get_monotonic_time();
    if (!bridge || !machine_resume(machine, error) || !greet(take, error) ||
        !execute(take, take->options->start, transcript, error))
        return false;
    take->cue = bridge_cue(bridge);
    take->outcome.summary = transcript_summary(transcript);
    if (!take->outcome.summary.exited)
        return fail(error, TINE_ERROR_FAILED, "the guest did not say how the command ended");

    /* QEMU reads a page for the disk at no set instruction, so one that the guest changes meanwhile
     * may reach the disk torn. The guest then writes it again, and must do so before the end. */
    if (!run_chore(take, (char *[]){"sync", NULL}, error) || !machine_pause(machine, error))
        return false;
    take->duration_ms = (g_get_monotonic_time() - began_us) / 1000;
    return true;
}

/* Until the disk is at rest and two captures agree, so that no request is still under way. */
static bool capture_end(Take *take, GError **error)
{
    Content *now = &take->outcome.content;
    for (Content before = {0}; task_check(take->task, error); before = *now) {
        if (!rig_awaits_disk(take->rig)) {
            g_autoptr(Ingest) unkept = ingest_new(engine_store(take->engine));
            if (!rig_capture(take->rig, unkept, now, error))
                return false;
            if (tree_equal(&before.memory, &now->memory) && tree_equal(&before.disk, &now->disk))
                return true;
        }
        g_usleep(REST_US);
    }
    return false;
}

static bool store_log(Take *take, Ingest *ingest, Tree *tree, GError **error)
{
    struct stat status;
    if (!machine_quit(take->rig->process->machine, error))
        return false;
    if (fstat(take->rig->log_fd, &status) < 0 || status.st_size > LOG_MAX_BYTES)
        return fail(error, TINE_ERROR_EXHAUSTED, "QEMU's log is too long");
    size_t size = status.st_size;
    g_autofree uint8_t *log = g_malloc(size);
    if (!file_read_at(take->rig->log_fd, log, size, 0))
        return fail_errno(error, "cannot read QEMU's log");
    return log_seal(log, &size, &take->outcome.instructions, error) &&
           tree_from_bytes(ingest, log, size, tree, error);
}

static Entry *commit(Take *take, GError **error)
{
    Origin *origin = take->origin;
    Record__Recording recording = RECORD__RECORDING__INIT;
    g_autoptr(Ingest) ingest = ingest_new(engine_store(take->engine));
    Tree log;
    network_detach(take->vm->network);
    trail_note_lifecycle(take->vm->trail, "removed", NULL);
    if (!store_log(take, ingest, &log, error) ||
        !trail_mark(take->vm->trail, &recording.audit_position, error) ||
        !fault_check("record.commit", error) || !task_check(take->task, error))
        return NULL;

    ContentDraft content;
    Record__Tree log_record = tree_to_record(&log);
    Record__Outcome outcome = outcome_to_record(&take->outcome);
    g_autofree char *qemu_version = machine_qemu_version(take->rig->process->machine);
    recording.version = RECORDING_VERSION;
    recording.profile = origin->moment->snapshot->profile;
    recording.content = content_to_record(&take->start, &content);
    recording.content->has_placeholders = vm_has_secrets(take->vm);
    recording.log = &log_record;
    recording.outcome = &outcome;
    recording.nonce = take->cue.nonce;
    recording.stream = take->cue.stream;
    recording.command = take->options->start->command;
    recording.n_command = take->options->start->n_command;
    recording.qemu_version = qemu_version;
    recording.duration_ms = take->duration_ms;
    recording.added_bytes = origin->added_bytes + ingest_added_bytes(ingest);
    recording.vm_id = take->vm->id;
    recording.pcap = policy_record(take->vm->policy)->pcap;

    g_autofree char *id = id_generate();
    g_autoptr(GPtrArray) labels = labels_inherit(take->source, take->options->labels);
    Record__Entry draft = entry_draft(id, take->name, labels);
    draft.parent = origin->parent;
    entry_draft_inherit_image(&draft, take->source);
    draft.kind_case = RECORD__ENTRY__KIND_RECORDING;
    draft.recording = &recording;
    Entry *entry = catalog_commit_one(engine_catalog(take->engine), &draft, ingest, error);
    take->committed = entry != NULL;
    return entry;
}

static Entry *record(Engine *engine, const RecordOptions *options, Entry *source, Task *task,
                     GError **error)
{
    if (options->start->n_command == 0) {
        fail(error, TINE_ERROR_INVALID, "the request must have a command");
        return NULL;
    }
    if (!labels_check(options->labels, error) ||
        !policy_check_added(engine, &options->policy.added, error))
        return NULL;
    g_autoptr(Claim) name = catalog_claim(engine_catalog(engine), KIND_RECORDING,
                                          text_or_null(options->name), source->name, error);
    g_autoptr(VmReservation) room = name ? engine_reserve_new_vms(engine, 1, error) : NULL;
    if (!room)
        return NULL;

    g_auto(Take) take = {engine, options, task, source, .name = claim_name(name, 0)};
    take.origin = origin_take(engine, source, options->cold, task, error);
    if (!take.origin || !make_fork(&take, error) || !load_fork(&take, error) ||
        !run_command(&take, error) || !capture_end(&take, error))
        return NULL;
    return commit(&take, error);
}

Entry *engine_record(Engine *engine, const RecordOptions *options, Task *task, GError **error)
{
    g_autoptr(Entry) source =
        catalog_resolve(engine_catalog(engine), options->source, KIND_VM | KIND_SNAPSHOT, error);
    if (!source)
        return NULL;
    Entry *recording = record(engine, options, source, task, error);
    if (!recording)
        fail_context(error, "cannot record '%s'", source->name);
    return recording;
}
