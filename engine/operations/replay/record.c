/* A recording runs its command in a scratch fork. To the agent, the network and the audit that is
 * an ordinary VM, but its process is a ReplayMachine, which logs every input to the guest. All that
 * the engine says to the agent is in the log, from the first Hello on, so the fork's new clock,
 * randomness and identity are replayed too. */
#include <sys/socket.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/core/draft.h"
#include "engine/core/scratch.h"
#include "engine/operations/network/policy.h"
#include "engine/operations/replay/log.h"
#include "engine/operations/replay/replay-machine.h"
#include "engine/operations/replay/replay.h"
#include "engine/operations/replay/stream-copy.h"
#include "engine/qemu/machine.h"
#include "guest-agent/wire/frame.h"
#include "snapshot/label.h"

enum {
    LOG_CHECK_INTERVAL_MS = 200,
    ANSWER_TIMEOUT_MS = 120 * 1000,
    CAPTURE_INTERVAL_US = 50 * 1000,
    /* While QEMU counts instructions, the TSC counts nanoseconds. */
    COUNTED_TSC_KHZ = 1000 * 1000,
};

/* A thread that joins the VM's link to the pipes of the machine. It detaches the link, which ends
 * whatever waits on that, if the machine ends or its log grows too long. */
typedef struct {
    Link *link;
    ReplayMachine *qemu;
    GThread *thread;
    StreamCopy inward, outward;
    FrameDecoder *decoder;

    pthread_mutex_t mutex;
    CommandStream command; /* of the latest command that the link has started */
} AgentRelay;

static void note_frame(AgentRelay *relay, const Frame *frame)
{
    LOCK_SCOPE(&relay->mutex);
    if (frame->type == FRAME_HELLO) {
        Agent__Hello *hello = frame_unpack(frame, &agent__hello__descriptor);
        relay->command.nonce = hello->nonce;
        agent__hello__free_unpacked(hello, NULL);
    } else if (frame->type == FRAME_OPEN) {
        Agent__Request *request = frame_unpack(frame, &agent__request__descriptor);
        if (request && request->kind_case == AGENT__REQUEST__KIND_EXEC)
            relay->command.stream = frame->stream;
        agent__request__free_unpacked(request, NULL);
    }
}

static bool copy_once(AgentRelay *relay)
{
    struct pollfd watches[] = {stream_copy_watch(&relay->inward),
                               stream_copy_watch(&relay->outward)};
    poll(watches, G_N_ELEMENTS(watches), LOG_CHECK_INTERVAL_MS);
    size_t fresh;
    if (!stream_copy_advance(&relay->outward, &fresh) ||
        !stream_copy_advance(&relay->inward, &fresh))
        return false;
    const uint8_t *input = relay->inward.bytes;
    for (Frame frame; frame_decode(relay->decoder, &input, relay->inward.bytes + fresh, &frame);)
        note_frame(relay, &frame);
    /* A guest that reads nothing would hide the end of the link behind a full pipe. */
    struct pollfd link = {.fd = relay->inward.from};
    return poll(&link, 1, 0) <= 0;
}

static void *agent_relay_run(void *data)
{
    AgentRelay *relay = data;
    for (struct stat status; copy_once(relay);)
        if (fstat(relay->qemu->log_fd, &status) == 0 && status.st_size > LOG_MAX_BYTES)
            link_detach(relay->link, "the run is too long: its log has passed 512M");
    return NULL;
}

static void on_machine_event(MachineEnd end, const char *stall, void *data)
{
    link_detach(data, end == MACHINE_RUNNING ? stall : machine_describe_end(end));
}

static AgentRelay *agent_relay_new(Link *link, ReplayMachine *qemu, GError **error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) {
        fail_errno(error, "cannot make a socket for the agent");
        return NULL;
    }
    AgentRelay *relay = g_new(AgentRelay, 1);
    *relay = (AgentRelay){
        .link = link,
        .qemu = qemu,
        .inward = {.from = ends[0], .to = qemu->to_agent_fd},
        .outward = {.from = qemu->from_agent_fd, .to = ends[0]},
        .decoder = frame_decoder_new(),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    link_attach(link, ends[1], LINK_NEW_SESSION);
    machine_watch(qemu->process->machine, on_machine_event, link);
    relay->thread = g_thread_new("agent-relay", agent_relay_run, relay);
    return relay;
}

static void agent_relay_free(AgentRelay *relay)
{
    machine_watch(relay->qemu->process->machine, NULL, NULL);
    link_detach(relay->link, "the recording has ended");
    shutdown(relay->inward.from, SHUT_RDWR);
    g_thread_join(relay->thread);
    close(relay->inward.from);
    frame_decoder_free(relay->decoder);
    g_free(relay);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AgentRelay, agent_relay_free)

static CommandStream agent_relay_command(AgentRelay *relay)
{
    LOCK_SCOPE(&relay->mutex);
    return relay->command;
}

/* The verb */

typedef struct {
    Engine *engine;
    const RecordOptions *options;
    Task *task;
    Entry *source;
    char *name;
    Entry *given;  /* the source as a snapshot, with its policy and audit position */
    Entry *origin; /* where the recording begins: the same, or a cold boot of its disk */
    Content start;
    Vm *vm;
    ReplayMachine *qemu;

    CommandStream command;
    RunOutcome outcome;
    uint64_t duration_ms;
    bool committed;
} Recorder;

static void recorder_clear(Recorder *recorder)
{
    if (recorder->vm)
        network_detach(recorder->vm->network);
    g_clear_pointer(&recorder->qemu, replay_machine_free);
    g_clear_pointer(&recorder->vm, recorder->committed ? vm_discard : scratch_vm_free);
    g_clear_pointer(&recorder->origin, entry_unref);
    g_clear_pointer(&recorder->given, entry_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Recorder, recorder_clear)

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

/* A scratch snapshot of the disk of `given`, freshly booted with no network. */
static Entry *boot_cold(Engine *engine, Entry *given, Task *task, GError **error)
{
    Record__Profile profile = *given->snapshot->profile;
    profile.accelerator = RECORD__ACCELERATOR__ACCELERATOR_TCG;
    profile.cpus = 1;
    Tree disk = tree_from_record(given->snapshot->content->disk);
    g_autoptr(Launch) launch = NULL;
    g_autoptr(ScratchVm) vm =
        scratch_vm_boot(engine, &profile, &disk, "boot", &launch, task, error);
    if (!vm)
        return NULL;

    Record__Entry entry = entry_draft(vm->id, given->name, NULL);
    VmDraft draft;
    vm_draft_init(&draft, &entry);
    vm_draft_set_running(&draft, vm, launch);
    return scratch_snapshot_capture(engine, vm, &draft.entry, error);
}

static bool find_origin(Recorder *recorder, GError **error)
{
    Entry *source = recorder->source;
    bool cold = recorder->options->cold;
    if (entry_kind(source) == KIND_VM && !cold &&
        !check_recordable(source->vm->profile, true, error))
        return false;
    recorder->given = scratch_snapshot_take(recorder->engine, source, recorder->task, error);
    if (!recorder->given)
        return false;
    const Record__Snapshot *snapshot = recorder->given->snapshot;
    if (cold)
        recorder->origin = boot_cold(recorder->engine, recorder->given, recorder->task, error);
    else if (check_recordable(snapshot->profile, snapshot->content->memory, error))
        recorder->origin = entry_ref(recorder->given);
    return recorder->origin != NULL;
}

/* What the scratch snapshots added to the store, which only the recording keeps. */
static uint64_t origin_added_bytes(const Recorder *recorder)
{
    return (entry_kind(recorder->source) == KIND_VM ? recorder->given->snapshot->added_bytes : 0) +
           (recorder->options->cold ? recorder->origin->snapshot->added_bytes : 0);
}

static bool make_fork(Recorder *recorder, GError **error)
{
    g_autoptr(Policy) policy =
        policy_inherit(recorder->engine, recorder->given, &recorder->options->policy, error);
    recorder->vm = policy
                       ? scratch_vm_new_fork(recorder->engine, recorder->given,
                                             recorder->source->name, recorder->name, policy, error)
                       : NULL;
    if (!recorder->vm)
        return false;
    policy_note(recorder->vm, true);
    recorder->start = content_from_record(recorder->origin->snapshot->content);
    return vm_create_disk(recorder->vm, &recorder->start.disk, error);
}

static bool load_fork(Recorder *recorder, GError **error)
{
    ReplayMachineSpec spec = {DOMAIN_RECORD, recorder->origin->snapshot->profile, recorder->start,
                              recorder->vm->disk, NULL};
    recorder->qemu =
        replay_machine_new(engine_platform(recorder->engine), &spec, recorder->task, error);
    if (!recorder->qemu)
        return false;
    Machine *machine = recorder->qemu->process->machine;
    int fd = machine_connect(machine, DOMAIN_NETWORK_SOCKET, error);
    g_autofree char *state_path = machine_path(machine, "network.state");
    return fd >= 0 &&
           network_attach(recorder->vm->network, fd, recorder->qemu->network, state_path, error);
}

/* `transcript` may be NULL. */
static bool execute(Recorder *recorder, Agent__Start *start, Transcript *transcript, GError **error)
{
    g_autoptr(BlockingStream) exec = scratch_vm_exec(recorder->vm, start, recorder->task, error);
    if (!exec)
        return false;
    for (const void *event; blocking_stream_receive(exec, &event, error);)
        if (!event || (transcript && !transcript_add(transcript, event, error)))
            return !event;
    return false;
}

/* A guest that lacks the program, or fails at it, is recorded all the same. */
static bool sync_guest(Recorder *recorder, GError **error)
{
    Agent__Start start = AGENT__START__INIT;
    start.command = (char *[]){"sync"};
    start.n_command = 1;
    start.user = "0";
    start.directory = "/";
    start.timeout_ms = ANSWER_TIMEOUT_MS;
    return execute(recorder, &start, NULL, error);
}

static bool set_up_guest(Recorder *recorder, GError **error)
{
    const GuestSetup setup = {"fork", recorder->name, COUNTED_TSC_KHZ,
                              recorder->start.has_placeholders};
    return guest_upgrade_agent(recorder->vm, recorder->task, error) &&
           guest_set_up(recorder->vm, &setup, recorder->task, error);
}

static bool run_command(Recorder *recorder, GError **error)
{
    Machine *machine = recorder->qemu->process->machine;
    g_autoptr(Transcript) transcript =
        transcript_new(recorder->options->output, recorder->options->data);
    g_autoptr(AgentRelay) relay = agent_relay_new(recorder->vm->link, recorder->qemu, error);
    int64_t began_us = g_get_monotonic_time();
    if (!relay || !machine_resume(machine, error) || !set_up_guest(recorder, error) ||
        !execute(recorder, recorder->options->start, transcript, error))
        return false;
    recorder->command = agent_relay_command(relay);
    recorder->outcome.summary = transcript_summary(transcript);
    if (!recorder->outcome.summary.exited)
        return fail(error, TINE_ERROR_FAILED, "the guest did not say how the command ended");

    /* QEMU reads a page for the disk at no set instruction, so one that the guest changes meanwhile
     * may reach the disk torn. The guest then writes it again, and must do so before the end. */
    if (!sync_guest(recorder, error) || !machine_pause(machine, error))
        return false;
    recorder->duration_ms = (g_get_monotonic_time() - began_us) / 1000;
    return true;
}

/* Captures until the disk is idle and two captures agree, so that no request is still under way. */
static bool capture_end(Recorder *recorder, GError **error)
{
    Content *now = &recorder->outcome.content;
    for (Content before = {0}; task_check(recorder->task, error); before = *now) {
        if (!replay_machine_awaits_disk(recorder->qemu)) {
            g_autoptr(Ingest) discarded = ingest_new(engine_store(recorder->engine));
            if (!replay_machine_capture(recorder->qemu, discarded, now, error))
                return false;
            if (tree_equal(&before.memory, &now->memory) && tree_equal(&before.disk, &now->disk))
                return true;
        }
        g_usleep(CAPTURE_INTERVAL_US);
    }
    return false;
}

static bool store_log(Recorder *recorder, Ingest *ingest, Tree *tree, GError **error)
{
    struct stat status;
    if (!machine_quit(recorder->qemu->process->machine, error))
        return false;
    if (fstat(recorder->qemu->log_fd, &status) < 0 || status.st_size > LOG_MAX_BYTES)
        return fail(error, TINE_ERROR_EXHAUSTED, "QEMU's log is too long");
    size_t size = status.st_size;
    g_autofree uint8_t *log = g_malloc(size);
    if (!file_read_at(recorder->qemu->log_fd, log, size, 0))
        return fail_errno(error, "cannot read QEMU's log");
    return log_seal(log, &size, &recorder->outcome.instructions, error) &&
           tree_from_bytes(ingest, log, size, tree, error);
}

static Entry *commit(Recorder *recorder, GError **error)
{
    Record__Recording recording = RECORD__RECORDING__INIT;
    g_autoptr(Ingest) ingest = ingest_new(engine_store(recorder->engine));
    Tree log;
    network_detach(recorder->vm->network);
    trail_note_lifecycle(recorder->vm->trail, "removed", NULL);
    if (!store_log(recorder, ingest, &log, error) ||
        !trail_mark(recorder->vm->trail, &recording.audit_position, error) ||
        !fault_check("record.commit", error) || !task_check(recorder->task, error))
        return NULL;

    ContentDraft content;
    Record__Tree log_record = tree_to_record(&log);
    Record__Outcome outcome = outcome_to_record(&recorder->outcome);
    g_autofree char *qemu_version = machine_qemu_version(recorder->qemu->process->machine);
    recording.version = RECORDING_VERSION;
    recording.profile = recorder->origin->snapshot->profile;
    recording.content = content_to_record(&recorder->start, &content);
    recording.content->has_placeholders = vm_has_secrets(recorder->vm);
    recording.log = &log_record;
    recording.outcome = &outcome;
    recording.nonce = recorder->command.nonce;
    recording.stream = recorder->command.stream;
    recording.command = recorder->options->start->command;
    recording.n_command = recorder->options->start->n_command;
    recording.qemu_version = qemu_version;
    recording.duration_ms = recorder->duration_ms;
    recording.added_bytes = origin_added_bytes(recorder) + ingest_added_bytes(ingest);
    recording.vm_id = recorder->vm->id;
    recording.pcap = policy_record(recorder->vm->policy)->pcap;

    g_autofree char *id = id_generate();
    g_autoptr(GPtrArray) labels = labels_inherit(recorder->source, recorder->options->labels);
    Record__Entry draft = entry_draft(id, recorder->name, labels);
    draft.parent =
        entry_kind(recorder->source) == KIND_VM ? recorder->given->parent : recorder->given->id;
    entry_draft_inherit_image(&draft, recorder->source);
    draft.kind_case = RECORD__ENTRY__KIND_RECORDING;
    draft.recording = &recording;
    Entry *entry = catalog_commit_one(engine_catalog(recorder->engine), &draft, ingest, error);
    recorder->committed = entry != NULL;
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
    g_autoptr(NameReservation) name = catalog_reserve_name(
        engine_catalog(engine), KIND_RECORDING, text_or_null(options->name), source->name, error);
    g_autoptr(VmReservation) reservation = name ? engine_reserve_new_vms(engine, 1, error) : NULL;
    if (!reservation)
        return NULL;

    g_auto(Recorder) recorder = {engine, options, task, source,
                                 .name = name_reservation_get(name, 0)};
    if (!find_origin(&recorder, error) || !make_fork(&recorder, error) ||
        !load_fork(&recorder, error) || !run_command(&recorder, error) ||
        !capture_end(&recorder, error))
        return NULL;
    return commit(&recorder, error);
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
