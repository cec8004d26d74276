/* A source passes the parts of a tree to a sink. The source is a walk of the host, or a Download
 * call; the sink is an Extractor, or an Upload call. A sink treats a file as complete when the next
 * entry or the end of the input arrives, so after a failure an Upload must be cancelled and not
 * closed. The sink is opened at the first part, because the destination depends on whether the
 * source is a folder. */
#include "grpc-api/clients/common/copy/transfer.h"

#include <inttypes.h>
#include <string.h>

#include "cow-store/base/descriptor-limit.h"
#include "cow-store/base/text.h"
#include "grpc-api/clients/common/copy/extractor.h"
#include "grpc-api/clients/common/output/progress.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"
#include "grpc-api/clients/common/signals.h"

bool tree_upload_open(Rpc *upload, Tine__V1__UploadDestination *destination, GError **error)
{
    Tine__V1__UploadRequest request = TINE__V1__UPLOAD_REQUEST__INIT;
    request.request_case = TINE__V1__UPLOAD_REQUEST__REQUEST_DESTINATION;
    request.destination = destination;
    return rpc_open(upload, FILES, "Upload", &request.base, error);
}

void tree_upload_send(Rpc *upload, const Tine__V1__TreePart *part)
{
    Tine__V1__UploadRequest request = TINE__V1__UPLOAD_REQUEST__INIT;
    request.request_case = TINE__V1__UPLOAD_REQUEST__REQUEST_PART;
    request.part = (Tine__V1__TreePart *)part;
    rpc_send(upload, &request.base);
}

typedef struct {
    Transfer *transfer;
    Progress *progress;
    Rpc download;
    char *target;         /* once the sink is open */
    Extractor *extractor; /* NULL if the sink is `upload` */
    Rpc upload;
    uint64_t skipped_attributes;
    char *skip_reason;
} Pipeline;

static void pipeline_count(Pipeline *pipeline, const Tine__V1__TreePart *part)
{
    Transfer *transfer = pipeline->transfer;
    if (part->part_case == TINE__V1__TREE_PART__PART_DATA)
        transfer->size_bytes += part->data.len;
    else if (part->part_case == TINE__V1__TREE_PART__PART_HOLE_BYTES)
        transfer->size_bytes += part->hole_bytes;
    else if (part->part_case != TINE__V1__TREE_PART__PART_ENTRY)
        return;
    else if (part->entry->type == TINE__V1__FILE_TYPE__FILE_TYPE_OTHER)
        transfer->skipped++;
    else
        transfer->entries++;
    progress_update(pipeline->progress, "Copying", transfer->size_bytes, transfer->expected_bytes);
}

static void remove_partial_file(void *extractor)
{
    extractor_remove_partial(extractor);
}

static bool upload_open(Pipeline *pipeline, GError **error)
{
    Tine__V1__UploadDestination destination = TINE__V1__UPLOAD_DESTINATION__INIT;
    destination.vm = pipeline->transfer->destination->vm;
    destination.path = bytes_of_text(pipeline->target);
    destination.owner = (char *)pipeline->transfer->owner;
    return tree_upload_open(&pipeline->upload, &destination, error);
}

static bool sink_open(Pipeline *pipeline, Tine__V1__FileType top, GError **error)
{
    const Transfer *transfer = pipeline->transfer;
    if (top == TINE__V1__FILE_TYPE__FILE_TYPE_OTHER)
        return fail(error, TINE_ERROR_INVALID, "cannot copy %s, a socket or a device",
                    transfer->source->text);
    Found at_source = top == TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY ? FOUND_FOLDER : FOUND_OTHER;
    pipeline->target = location_target(transfer->source, at_source, transfer->destination,
                                       transfer->at_destination, error);
    if (!pipeline->target)
        return false;
    if (transfer->destination->vm)
        return upload_open(pipeline, error);
    pipeline->extractor = extractor_new(pipeline->target, error);
    if (pipeline->extractor)
        signal_cleanup_set(remove_partial_file, pipeline->extractor);
    return pipeline->extractor != NULL;
}

static bool sink_finish(Pipeline *pipeline, GError **error)
{
    if (!pipeline->target)
        return fail(error, TINE_ERROR_FAILED, "the VM sent nothing to copy");
    if (pipeline->extractor)
        return extractor_finish(pipeline->extractor, error);
    rpc_close_input(&pipeline->upload);
    return rpc_finish(&pipeline->upload, error);
}

static bool sink_take(Pipeline *pipeline, const Tine__V1__TreePart *part, GError **error)
{
    const Transfer *transfer = pipeline->transfer;
    if (transfer->observer && !transfer->observer(part, transfer->observer_data, error))
        return false;
    pipeline_count(pipeline, part);
    if (!transfer->destination)
        return true;
    bool is_entry = part->part_case == TINE__V1__TREE_PART__PART_ENTRY;
    if (!pipeline->target &&
        !sink_open(pipeline, is_entry ? part->entry->type : TINE__V1__FILE_TYPE__FILE_TYPE_FILE,
                   error))
        return false;
    if (pipeline->extractor)
        return extractor_add(pipeline->extractor, part, error);
    if (!pipeline->upload.call)
        return rpc_finish(&pipeline->upload, error) &&
               fail(error, TINE_ERROR_FAILED, "the engine ended the upload early");
    tree_upload_send(&pipeline->upload, part);
    return true;
}

static bool on_walked(const Tine__V1__TreePart *part, void *data, GError **error)
{
    Pipeline *pipeline = data;
    while (rpc_is_congested(&pipeline->upload))
        g_main_context_iteration(NULL, true);
    return sink_take(pipeline, part, error);
}

static bool on_downloaded(const void *part, void *data, GError **error)
{
    Pipeline *pipeline = data;
    if (!sink_take(pipeline, part, error))
        return false;
    if (rpc_is_congested(&pipeline->upload))
        rpc_set_paused(&pipeline->download, true);
    return true;
}

static bool on_uploaded(const void *message, void *data, GError **error)
{
    Pipeline *pipeline = data;
    const Tine__V1__UploadResponse *totals = message;
    pipeline->skipped_attributes = totals->skipped_attributes;
    g_free(pipeline->skip_reason);
    pipeline->skip_reason = g_strdup(totals->skip_reason);
    return true;
}

static void on_upload_drained(void *data)
{
    Pipeline *pipeline = data;
    rpc_set_paused(&pipeline->download, false);
}

static bool download_open(Pipeline *pipeline, GError **error)
{
    const Transfer *transfer = pipeline->transfer;
    if (transfer->extracts) {
        Tine__V1__ExtractRequest request = TINE__V1__EXTRACT_REQUEST__INIT;
        request.source = transfer->source->vm;
        request.path = bytes_of_text(transfer->source->path);
        request.follow = transfer->follow;
        request.disk_only = transfer->disk_only;
        request.holes = request.attributes = transfer->extras;
        return rpc_ask(&pipeline->download, BRANCHES, "Extract", &request.base, error);
    }
    Tine__V1__DownloadRequest request = TINE__V1__DOWNLOAD_REQUEST__INIT;
    request.vm = transfer->source->vm;
    request.path = bytes_of_text(transfer->source->path);
    request.follow = transfer->follow;
    request.holes = request.attributes = transfer->extras;
    return rpc_ask(&pipeline->download, FILES, "Download", &request.base, error);
}

static bool source_run(Pipeline *pipeline, GError **error)
{
    const Transfer *transfer = pipeline->transfer;
    if (transfer->walk)
        return transfer->walk(transfer->walk_data, on_walked, pipeline, error);
    const WalkOptions options = {.follow = transfer->follow, .extras = transfer->extras};
    if (!transfer->source->vm)
        return tree_walk(transfer->source->path, options, on_walked, pipeline, error);
    if (!download_open(pipeline, error))
        return false;
    /* An upload that has failed never drains, and the download would stay paused. */
    while (pipeline->download.call && !pipeline->upload.error)
        g_main_context_iteration(NULL, true);
    return rpc_finish(pipeline->upload.error ? &pipeline->upload : &pipeline->download, error);
}

static void pipeline_report_attributes(const Pipeline *pipeline)
{
    const char *reason = pipeline->skip_reason;
    uint64_t count = pipeline->extractor
                         ? extractor_skipped_attributes(pipeline->extractor, &reason)
                         : pipeline->skipped_attributes;
    if (count > 0)
        text_report("extended attributes not kept: %" PRIu64 "; %s", count, reason);
}

bool transfer_run(Transfer *transfer, GError **error)
{
    descriptor_limit_raise(); /* each level of a tree takes one, on the way in or out */
    Pipeline pipeline = {
        .transfer = transfer,
        .progress = progress_new(PROGRESS_BYTES),
        .download = {.receive = on_downloaded, .data = &pipeline},
        .upload = {.receive = on_uploaded, .drained = on_upload_drained, .data = &pipeline},
    };
    bool copied =
        source_run(&pipeline, error) && (!transfer->destination || sink_finish(&pipeline, error));
    rpc_clear(&pipeline.download);
    rpc_clear(&pipeline.upload);
    progress_free(pipeline.progress);
    if (copied)
        pipeline_report_attributes(&pipeline);
    signal_cleanup_set(NULL, NULL);
    g_clear_pointer(&pipeline.extractor, extractor_free);
    g_free(pipeline.skip_reason);
    g_free(pipeline.target);
    return copied;
}

void transfer_report_skipped(const Transfer *transfer)
{
    if (transfer->skipped)
        text_report("sockets and devices are not copied; skipped %" PRIu64, transfer->skipped);
}
