/* The agent in a snapshot may be of any age, so all that is asked of it is to take a file and to
 * run it. That file is tine-scan. */
#include "engine/operations/compare/lookout.h"

#include <signal.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/text.h"
#include "cow-store/store/records.h"
#include "engine/core/core.h"
#include "engine/core/scratch.h"
#include "engine/link/conversation.h"
#include "engine/operations/dockerfile/workshop.h"
#include "guest-agent/scan/contract.h"
#include "images/programs/program.h"

/* It is in memory, and the agent runs from there too. */
#define SURVEY_PATH "/dev/.tine/survey"

enum {
    ANSWER_TIMEOUT_MS = 120 * 1000,
    MAX_COMPLAINT_BYTES = 1024,
};

typedef struct {
    VmReservation *room;
    ScratchVm *vm;
    Workshop *workshop; /* owns the VM, if that was booted */
    Task *task;
} Lookout;

static void lookout_clear(Lookout *lookout)
{
    if (lookout->workshop)
        workshop_free(lookout->workshop);
    else if (lookout->vm)
        scratch_vm_free(lookout->vm);
    g_clear_pointer(&lookout->room, vm_reservation_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Lookout, lookout_clear)

static void stop_command(const Lookout *lookout, uint64_t id)
{
    Agent__KillRequest kill = AGENT__KILL_REQUEST__INIT;
    kill.id = id;
    kill.signal = SIGSTOP;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_KILL;
    request.kill = &kill;
    void *reply = link_call(lookout->vm->link, &request, &agent__empty__descriptor,
                            ANSWER_TIMEOUT_MS, lookout->task, NULL);
    protobuf_c_message_free_unpacked(reply, NULL);
}

/* The survey stops everything, but these need not run on while it is sent. */
static bool stop_commands(const Lookout *lookout, GError **error)
{
    Agent__Empty empty = AGENT__EMPTY__INIT;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_LIST_PROCESSES;
    request.list_processes = &empty;
    g_autoptr(Conversation) list =
        conversation_open(lookout->vm->link, &request, &agent__list_processes_response__descriptor,
                          lookout->task, error);
    const Agent__ListProcessesResponse *batch;
    while (list && conversation_receive(list, (const void **)&batch, error)) {
        if (!batch)
            return true;
        for (size_t i = 0; i < batch->n_processes; i++)
            if (!batch->processes[i]->exit)
                stop_command(lookout, batch->processes[i]->id);
    }
    return false;
}

static bool lookout_open(Lookout *lookout, Engine *engine, Entry *moment, GError **error)
{
    const Record__Snapshot *snapshot = moment->snapshot;
    Tree disk = tree_from_record(snapshot->content->disk);
    lookout->room = engine_reserve_new_vms(engine, 1, error);
    if (!lookout->room || !driver_start(engine_driver(engine), error))
        return false;
    if (snapshot->content->memory) {
        lookout->vm = scratch_vm_new(engine, &disk, error);
    } else {
        lookout->workshop = workshop_open(engine, snapshot->profile, &disk, lookout->task, error);
        lookout->vm = lookout->workshop ? lookout->workshop->vm : NULL;
    }
    if (!lookout->vm)
        return false;
    trail_discard(lookout->vm->trail);
    if (lookout->workshop)
        return true;
    g_autoptr(Launch) launch =
        scratch_vm_start(lookout->vm, moment, NULL, NULL, lookout->task, error);
    return launch && stop_commands(lookout, error);
}

static bool send_survey(const Lookout *lookout, GError **error)
{
    size_t size;
    g_autofree char *path = program_find_own(SCAN_PROGRAM, error);
    g_autofree char *program = path ? file_load(path, &size, error) : NULL;
    if (!program)
        return false;
    Agent__UploadDestination destination = AGENT__UPLOAD_DESTINATION__INIT;
    destination.path = bytes_of_text(SURVEY_PATH);
    destination.owner = "0:0"; /* the image's user need not exist */
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_UPLOAD;
    request.upload = &destination;
    g_autoptr(Conversation) upload = conversation_open(
        lookout->vm->link, &request, &agent__upload_response__descriptor, lookout->task, error);

    Agent__FileInfo info = AGENT__FILE_INFO__INIT;
    info.type = AGENT__FILE_TYPE__FILE_TYPE_FILE;
    info.mode = 0700;
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ENTRY;
    part.entry = &info;
    bool sent = upload && conversation_send(upload, &part.base, error);
    part.part_case = AGENT__TREE_PART__PART_DATA;
    for (size_t done = 0; sent && done < size; done += LINK_CHUNK_BYTES) {
        part.data =
            (ProtobufCBinaryData){MIN(size - done, LINK_CHUNK_BYTES), (uint8_t *)program + done};
        sent = conversation_send(upload, &part.base, error);
    }
    return sent && conversation_finish(upload, error);
}

static bool gather(Conversation *exec, GByteArray *findings, GError **error)
{
    g_autoptr(GString) complaint = g_string_new(NULL);
    const Agent__ProcessEvent *event;
    do {
        if (!conversation_receive(exec, (const void **)&event, error))
            return false;
        if (!event || event->event_case != AGENT__PROCESS_EVENT__EVENT_OUTPUT)
            continue;
        ProtobufCBinaryData data = event->output->data;
        if (event->output->stderr)
            g_string_append_len(complaint, (const char *)data.data,
                                (gssize)MIN(data.len, MAX_COMPLAINT_BYTES - complaint->len));
        else if (findings->len + data.len <= SURVEY_MAX_BYTES)
            g_byte_array_append(findings, data.data, data.len);
        else
            return fail(error, TINE_ERROR_EXHAUSTED, "the list of its files is too long");
    } while (event && event->event_case != AGENT__PROCESS_EVENT__EVENT_EXIT);

    if (event && event->exit->status == 0)
        return true;
    g_autofree char *escaped = g_strescape(g_strstrip(complaint->str), NULL);
    return fail(error, TINE_ERROR_FAILED, "%s", *escaped ? escaped : "the survey was cut short");
}

static bool run_survey(const Lookout *lookout, const char *const *paths, GByteArray *findings,
                       GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, SURVEY_PATH, lookout->workshop ? SURVEY_BOOTED : SURVEY_LIVE,
                            SURVEY_STAY, NULL);
    g_strv_builder_addv(builder, (const char **)paths);
    g_auto(GStrv) words = g_strv_builder_end(builder);
    Agent__Start start = AGENT__START__INIT;
    start.command = words;
    start.n_command = g_strv_length(words);
    start.directory = "/";
    start.user = "0:0";
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_EXEC;
    request.exec = &start;
    if (!send_survey(lookout, error) || !fault_check("lookout.survey", error))
        return false;
    g_autoptr(Conversation) exec = conversation_open(
        lookout->vm->link, &request, &agent__process_event__descriptor, lookout->task, error);
    return exec && gather(exec, findings, error);
}

Scene *lookout_survey(Engine *engine, Entry *moment, const char *const *paths, Task *task,
                      GError **error)
{
    g_auto(Lookout) lookout = {.task = task};
    g_autoptr(GByteArray) findings = g_byte_array_new();
    if (!lookout_open(&lookout, engine, moment, error) ||
        !run_survey(&lookout, paths, findings, error) ||
        !machine_pause(lookout.vm->process->machine, error))
        return NULL;

    /* The disk now has what the guest had yet to write. */
    Store *store = engine_store(engine);
    g_autoptr(Ingest) ingest = ingest_new(store);
    Tree disk;
    disk_seal(lookout.vm->disk);
    if (!disk_ingest(lookout.vm->disk, ingest, &disk, error) ||
        !records_commit(store, NULL, ingest, error))
        return NULL;
    Listing *listing = listing_parse(findings->data, findings->len, disk.size_bytes, error);
    return listing ? scene_in_store(listing, store, &disk) : NULL;
}

bool lookout_download(Engine *engine, Entry *moment, const Agent__DownloadRequest *download,
                      TreePartFunc take, void *data, Task *task, GError **error)
{
    g_auto(Lookout) lookout = {.task = task};
    g_autoptr(GByteArray) unused = g_byte_array_new();
    if (!lookout_open(&lookout, engine, moment, error) ||
        !run_survey(&lookout, (const char *[]){NULL}, unused, error))
        return false;

    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_DOWNLOAD;
    request.download = (Agent__DownloadRequest *)download;
    g_autoptr(Conversation) tree =
        conversation_open(lookout.vm->link, &request, &agent__tree_part__descriptor, task, error);
    const void *part;
    while (tree && conversation_receive(tree, &part, error)) {
        if (!part)
            return true;
        if (!take(part, data, error))
            break;
    }
    return false;
}
