/* The agent in a snapshot may be of any age, so it is asked only to receive a file and run it. That
 * file is tine-scan, which stops the guest's processes and lists what it is asked to. */
#include <signal.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/text.h"
#include "cow-store/store/records.h"
#include "engine/operations/compare/scan.h"
#include "engine/operations/images/image.h"
#include "guest-agent/scan/contract.h"
#include "images/programs/program.h"

enum {
    ANSWER_TIMEOUT_MS = 120 * 1000,
    MAX_STDERR_BYTES = 1024,
};

/* That folder is in memory. The agent runs from it too. */
#define GUEST_PROGRAM_PATH "/dev/.tine/scan"

typedef struct {
    VmReservation *reservation;
    ScratchVm *vm;
    bool is_booted; /* and not restored */
    Task *task;
} InspectionVm;

static void inspection_vm_clear(InspectionVm *inspection)
{
    g_clear_pointer(&inspection->vm, scratch_vm_free);
    g_clear_pointer(&inspection->reservation, vm_reservation_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(InspectionVm, inspection_vm_clear)

static void stop_command(const InspectionVm *inspection, uint64_t id)
{
    Agent__KillRequest kill = AGENT__KILL_REQUEST__INIT;
    kill.id = id;
    kill.signal = SIGSTOP;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_KILL;
    request.kill = &kill;
    void *reply = link_call(inspection->vm->link, &request, &agent__empty__descriptor,
                            ANSWER_TIMEOUT_MS, inspection->task, NULL);
    protobuf_c_message_free_unpacked(reply, NULL);
}

/* tine-scan stops every process, but the commands need not run on while it is uploaded. */
static bool stop_commands(const InspectionVm *inspection, GError **error)
{
    Agent__Empty empty = AGENT__EMPTY__INIT;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_LIST_PROCESSES;
    request.list_processes = &empty;
    g_autoptr(BlockingStream) list =
        blocking_stream_open(inspection->vm->link, &request,
                             &agent__list_processes_response__descriptor, inspection->task, error);
    const Agent__ListProcessesResponse *batch;
    while (list && blocking_stream_receive(list, (const void **)&batch, error)) {
        if (!batch)
            return true;
        for (size_t i = 0; i < batch->n_processes; i++)
            if (!batch->processes[i]->exit)
                stop_command(inspection, batch->processes[i]->id);
    }
    return false;
}

static bool inspection_vm_open(InspectionVm *inspection, Engine *engine, Entry *snapshot,
                               GError **error)
{
    const Record__Snapshot *record = snapshot->snapshot;
    Tree disk = tree_from_record(record->content->disk);
    inspection->reservation = engine_reserve_new_vms(engine, 1, error);
    if (!inspection->reservation || !driver_start(engine_driver(engine), error))
        return false;
    inspection->is_booted = !record->content->memory;
    inspection->vm = inspection->is_booted ? image_boot_without_init(engine, record->profile, &disk,
                                                                     inspection->task, error)
                                           : scratch_vm_new(engine, &disk, error);
    if (!inspection->vm)
        return false;
    trail_discard(inspection->vm->trail);
    if (inspection->is_booted)
        return true;
    g_autoptr(Launch) launch =
        scratch_vm_start(inspection->vm, snapshot, NULL, NULL, inspection->task, error);
    return launch && stop_commands(inspection, error);
}

static bool upload_scanner(const InspectionVm *inspection, GError **error)
{
    size_t size;
    g_autofree char *path = program_find_own(SCAN_PROGRAM, error);
    g_autofree char *program = path ? file_load(path, &size, error) : NULL;
    if (!program)
        return false;
    Agent__UploadDestination destination = AGENT__UPLOAD_DESTINATION__INIT;
    destination.path = bytes_of_text(GUEST_PROGRAM_PATH);
    destination.owner = "0:0"; /* the image's user need not exist */
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_UPLOAD;
    request.upload = &destination;
    g_autoptr(BlockingStream) upload =
        blocking_stream_open(inspection->vm->link, &request, &agent__upload_response__descriptor,
                             inspection->task, error);

    Agent__FileInfo info = AGENT__FILE_INFO__INIT;
    info.type = AGENT__FILE_TYPE__FILE_TYPE_FILE;
    info.mode = 0700;
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ENTRY;
    part.entry = &info;
    bool sent = upload && blocking_stream_send(upload, &part.base, error);
    part.part_case = AGENT__TREE_PART__PART_DATA;
    for (size_t done = 0; sent && done < size; done += LINK_CHUNK_BYTES) {
        part.data =
            (ProtobufCBinaryData){MIN(size - done, LINK_CHUNK_BYTES), (uint8_t *)program + done};
        sent = blocking_stream_send(upload, &part.base, error);
    }
    return sent && blocking_stream_finish(upload, error);
}

static bool collect_findings(BlockingStream *exec, GByteArray *findings, GError **error)
{
    g_autoptr(GString) errors = g_string_new(NULL);
    const Agent__ProcessEvent *event;
    do {
        if (!blocking_stream_receive(exec, (const void **)&event, error))
            return false;
        if (!event || event->event_case != AGENT__PROCESS_EVENT__EVENT_OUTPUT)
            continue;
        ProtobufCBinaryData data = event->output->data;
        if (event->output->stderr)
            g_string_append_len(errors, (const char *)data.data,
                                (gssize)MIN(data.len, MAX_STDERR_BYTES - errors->len));
        else if (findings->len + data.len <= SCAN_MAX_BYTES)
            g_byte_array_append(findings, data.data, data.len);
        else
            return fail(error, TINE_ERROR_EXHAUSTED, "the list of its files is too long");
    } while (event && event->event_case != AGENT__PROCESS_EVENT__EVENT_EXIT);

    if (event && event->exit->status == 0)
        return true;
    const char *message = g_strstrip(errors->str);
    g_autofree char *escaped = text_escape(message, strlen(message));
    return fail(error, TINE_ERROR_FAILED, "%s", *escaped ? escaped : "the scan was cut short");
}

static bool run_scanner(const InspectionVm *inspection, const char *const *paths,
                        GByteArray *findings, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, GUEST_PROGRAM_PATH,
                            inspection->is_booted ? SCAN_BOOTED : SCAN_LIVE, SCAN_STAY, NULL);
    g_strv_builder_addv(builder, (const char **)paths);
    g_auto(GStrv) words = g_strv_builder_end(builder);
    Agent__Start start = AGENT__START__INIT;
    start.command = words;
    start.n_command = g_strv_length(words);
    start.directory = "/";
    start.user = "0:0";
    if (!upload_scanner(inspection, error) || !fault_check("inspection.scan", error))
        return false;
    g_autoptr(BlockingStream) exec =
        scratch_vm_exec(inspection->vm, &start, inspection->task, error);
    return exec && collect_findings(exec, findings, error);
}

ScanResult *inspection_vm_scan(Engine *engine, Entry *snapshot, const char *const *paths,
                               Task *task, GError **error)
{
    g_auto(InspectionVm) inspection = {.task = task};
    g_autoptr(GByteArray) findings = g_byte_array_new();
    if (!inspection_vm_open(&inspection, engine, snapshot, error) ||
        !run_scanner(&inspection, paths, findings, error) ||
        !machine_pause(inspection.vm->process->machine, error))
        return NULL;

    /* The disk now has what the guest had yet to write. */
    Store *store = engine_store(engine);
    g_autoptr(Ingest) ingest = ingest_new(store);
    Tree disk;
    disk_seal(inspection.vm->disk);
    if (!disk_ingest(inspection.vm->disk, ingest, &disk, error) ||
        !records_commit(store, NULL, ingest, error))
        return NULL;
    Listing *listing = listing_parse(findings->data, findings->len, disk.size_bytes, error);
    return listing ? scan_result_in_store(listing, store, &disk) : NULL;
}

bool inspection_vm_download(Engine *engine, Entry *snapshot, const Agent__DownloadRequest *download,
                            TreePartFunc take, void *data, Task *task, GError **error)
{
    g_auto(InspectionVm) inspection = {.task = task};
    g_autoptr(GByteArray) unused = g_byte_array_new();
    if (!inspection_vm_open(&inspection, engine, snapshot, error) ||
        !run_scanner(&inspection, (const char *[]){NULL}, unused, error))
        return false;

    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_DOWNLOAD;
    request.download = (Agent__DownloadRequest *)download;
    g_autoptr(BlockingStream) tree = blocking_stream_open(
        inspection.vm->link, &request, &agent__tree_part__descriptor, task, error);
    const void *part;
    while (tree && blocking_stream_receive(tree, &part, error)) {
        if (!part)
            return true;
        if (!take(part, data, error))
            break;
    }
    return false;
}
