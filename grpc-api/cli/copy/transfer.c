/* A source, which is a walk or a Download, hands parts to a sink, which is an extractor or an
 * Upload. A sink takes a file for whole only when the next entry or the end arrives, so on any
 * failure an Upload is cancelled, never closed. The sink opens at the first part, which says
 * whether the source is a folder, and so where it lands. */
#include "grpc-api/cli/copy/transfer.h"

#include <inttypes.h>
#include <string.h>

#include "cow-store/base/descriptor-limit.h"
#include "cow-store/base/text-bytes.h"
#include "grpc-api/cli/copy/extractor.h"
#include "grpc-api/cli/copy/sender.h"
#include "grpc-api/cli/last-act.h"
#include "grpc-api/cli/output/progress.h"
#include "grpc-api/cli/output/text.h"
#include "grpc-api/cli/rpc.h"
#include "grpc-api/proto/tine/v1/branches.pb-c.h"

typedef struct {
    Transfer *transfer;
    Progress *progress;
    Rpc download;
    char *target;         /* once the sink is open */
    Extractor *extractor; /* NULL if the sink is `upload` */
    Rpc upload;
} Pipeline;

static void pipeline_count(Pipeline *pipeline, const Tine__V1__TreePart *part)
{
    Transfer *transfer = pipeline->transfer;
    if (part->part_case == TINE__V1__TREE_PART__PART_DATA)
        transfer->size_bytes += part->data.len;
    else if (part->entry && part->entry->type == TINE__V1__FILE_TYPE__FILE_TYPE_OTHER)
        transfer->skipped++;
    else
        transfer->entries++;
    progress_update(pipeline->progress, "Copying", transfer->size_bytes, transfer->expected_bytes);
}

static void abandon(void *extractor)
{
    extractor_abandon(extractor);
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
        return sender_open(&pipeline->upload, transfer->destination->vm,
                           bytes_of_text(pipeline->target), error);
    pipeline->extractor = extractor_new(pipeline->target, error);
    if (pipeline->extractor)
        last_act_set(abandon, pipeline->extractor);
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
    sender_send(&pipeline->upload, part);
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
        return rpc_ask(&pipeline->download, &tine__v1__branches__descriptor, "Extract",
                       &request.base, error);
    }
    Tine__V1__DownloadRequest request = TINE__V1__DOWNLOAD_REQUEST__INIT;
    request.vm = transfer->source->vm;
    request.path = bytes_of_text(transfer->source->path);
    request.follow = transfer->follow;
    return rpc_ask(&pipeline->download, FILES, "Download", &request.base, error);
}

static bool source_run(Pipeline *pipeline, GError **error)
{
    const Transfer *transfer = pipeline->transfer;
    if (transfer->walk)
        return transfer->walk(transfer->walk_data, on_walked, pipeline, error);
    if (!transfer->source->vm)
        return tree_walk(transfer->source->path, transfer->follow, on_walked, pipeline, error);
    if (!download_open(pipeline, error))
        return false;
    /* An upload that has failed never drains, and the download would stay paused. */
    while (pipeline->download.call && !pipeline->upload.error)
        g_main_context_iteration(NULL, true);
    return rpc_finish(pipeline->upload.error ? &pipeline->upload : &pipeline->download, error);
}

bool transfer_run(Transfer *transfer, GError **error)
{
    descriptor_limit_raise(); /* each level of a tree takes one, on the way in or out */
    g_autoptr(Progress) progress = progress_new(PROGRESS_BYTES);
    Pipeline pipeline = {
        .transfer = transfer,
        .progress = progress,
        .download = {.receive = on_downloaded, .data = &pipeline},
        .upload = {.drained = on_upload_drained, .data = &pipeline},
    };
    bool copied =
        source_run(&pipeline, error) && (!transfer->destination || sink_finish(&pipeline, error));
    rpc_clear(&pipeline.download);
    rpc_clear(&pipeline.upload);
    last_act_set(NULL, NULL);
    g_clear_pointer(&pipeline.extractor, extractor_free);
    g_free(pipeline.target);
    return copied;
}

void transfer_report_skipped(const Transfer *transfer)
{
    if (transfer->skipped)
        text_report("sockets and devices are not copied; skipped %" PRIu64, transfer->skipped);
}
