/* A source, which is a walk or a Download, hands parts to a sink, which is an extractor or an
 * Upload. A sink takes a file for whole only when the next entry or the end arrives, so on any
 * failure an Upload is cancelled, never closed. */
#include "grpc-api/cli/copy/transfer.h"

#include <string.h>
#include <sys/resource.h>

#include "grpc-api/cli/copy/extractor.h"
#include "grpc-api/cli/copy/walker.h"
#include "grpc-api/cli/output/progress.h"
#include "grpc-api/cli/rpc.h"
#include "grpc-api/cli/streams/last-act.h"

typedef struct {
    Transfer *transfer;
    Progress *progress;
    Rpc download;
    Extractor *extractor; /* NULL if the sink is `upload` */
    Rpc upload;
} Pipeline;

ProtobufCBinaryData path_bytes(const char *path)
{
    return (ProtobufCBinaryData){strlen(path), (uint8_t *)path};
}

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

static bool sink_take(Pipeline *pipeline, const Tine__V1__TreePart *part, GError **error)
{
    pipeline_count(pipeline, part);
    if (pipeline->extractor)
        return extractor_add(pipeline->extractor, part, error);
    if (!pipeline->upload.call)
        return rpc_finish(&pipeline->upload, error) &&
               fail(error, TINE_ERROR_FAILED, "the engine ended the upload early");
    Tine__V1__UploadRequest request = TINE__V1__UPLOAD_REQUEST__INIT;
    request.request_case = TINE__V1__UPLOAD_REQUEST__REQUEST_PART;
    request.part = (Tine__V1__TreePart *)part;
    rpc_send(&pipeline->upload, &request.base);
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

static bool source_run(Pipeline *pipeline, GError **error)
{
    const Transfer *transfer = pipeline->transfer;
    if (!transfer->source->vm)
        return tree_walk(transfer->source->path, transfer->follow, on_walked, pipeline, error);

    Tine__V1__DownloadRequest request = TINE__V1__DOWNLOAD_REQUEST__INIT;
    request.vm = transfer->source->vm;
    request.path = path_bytes(transfer->source->path);
    request.follow = transfer->follow;
    if (!rpc_ask(&pipeline->download, FILES, "Download", &request.base, error))
        return false;
    /* An upload that has failed never drains, and the download would stay paused. */
    while (pipeline->download.call && !pipeline->upload.error)
        g_main_context_iteration(NULL, true);
    return rpc_finish(pipeline->upload.error ? &pipeline->upload : &pipeline->download, error);
}

static void abandon(void *extractor)
{
    extractor_abandon(extractor);
}

static bool run_to_host(Pipeline *pipeline, GError **error)
{
    g_autoptr(Extractor) extractor = extractor_new(pipeline->transfer->target, error);
    if (!extractor)
        return false;
    pipeline->extractor = extractor;
    last_act_set(abandon, extractor);
    bool copied = source_run(pipeline, error) && extractor_finish(extractor, error);
    last_act_set(NULL, NULL);
    return copied;
}

static bool run_to_vm(Pipeline *pipeline, GError **error)
{
    Tine__V1__UploadDestination destination = TINE__V1__UPLOAD_DESTINATION__INIT;
    destination.vm = pipeline->transfer->destination->vm;
    destination.path = path_bytes(pipeline->transfer->target);
    Tine__V1__UploadRequest request = TINE__V1__UPLOAD_REQUEST__INIT;
    request.request_case = TINE__V1__UPLOAD_REQUEST__REQUEST_DESTINATION;
    request.destination = &destination;
    if (!rpc_open(&pipeline->upload, FILES, "Upload", &request.base, error) ||
        !source_run(pipeline, error))
        return false;
    rpc_close_input(&pipeline->upload);
    return rpc_finish(&pipeline->upload, error);
}

/* Each level of a tree takes a descriptor, on the way in or out. */
static void allow_deep_trees(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

bool transfer_run(Transfer *transfer, GError **error)
{
    allow_deep_trees();
    g_autoptr(Progress) progress = progress_new(PROGRESS_BYTES);
    Pipeline pipeline = {
        .transfer = transfer,
        .progress = progress,
        .download = {.receive = on_downloaded, .data = &pipeline},
        .upload = {.drained = on_upload_drained, .data = &pipeline},
    };
    bool copied =
        transfer->destination->vm ? run_to_vm(&pipeline, error) : run_to_host(&pipeline, error);
    rpc_clear(&pipeline.download);
    rpc_clear(&pipeline.upload);
    return copied;
}
