/* tine.v1.Files */
#include "grpc-api/proto/tine/v1/files.pb-c.h"
#include "grpc-api/server/calls/relay.h"
#include "grpc-api/server/services/services.h"

static void *upload_open(const void *message, GError **error)
{
    const Tine__V1__UploadRequest *request = message;
    bool has_destination = request->request_case == TINE__V1__UPLOAD_REQUEST__REQUEST_DESTINATION;
    return relay_copy_opening(has_destination ? request->destination : NULL, "destination", error);
}

static bool upload_send(LinkStream *stream, const void *message, GError **error)
{
    const Tine__V1__UploadRequest *request = message;
    if (request->request_case != TINE__V1__UPLOAD_REQUEST__REQUEST_PART)
        return fail(error, TINE_ERROR_INVALID, "each request after the first must have `part`");

    Tine__V1__TreePart piece = *request->part;
    if (piece.part_case == TINE__V1__TREE_PART__PART_DATA)
        relay_send_bytes(stream, &piece.base, &piece.data, request->part->data);
    else
        link_stream_send(stream, &request->part->base);
    return true;
}

static const RelayType describe = {.kind = AGENT__REQUEST__KIND_STAT};

static const RelayType list = {
    .kind = AGENT__REQUEST__KIND_LIST_FILES,
    .streams_responses = true,
};

static const RelayType make_directory = {.kind = AGENT__REQUEST__KIND_MAKE_DIRECTORY};

static const RelayType move = {.kind = AGENT__REQUEST__KIND_MOVE};

static const RelayType remove_file = {.kind = AGENT__REQUEST__KIND_REMOVE};

static const RelayType download = {
    .kind = AGENT__REQUEST__KIND_DOWNLOAD,
    .streams_responses = true,
};

static const RelayType download_with_extras = {
    .kind = AGENT__REQUEST__KIND_DOWNLOAD_WITH_EXTRAS,
    .streams_responses = true,
};

static void download_begin(Daemon *daemon, Call *call, const Method *method, const void *message)
{
    const Tine__V1__DownloadRequest *request = message;
    Method chosen = *method;
    chosen.relay = request->holes || request->attributes ? &download_with_extras : &download;
    serve_by_relay(daemon, call, &chosen, message);
}

static const RelayType upload = {
    .kind = AGENT__REQUEST__KIND_UPLOAD,
    .open = upload_open,
    .send = upload_send,
};

static const RelayType watch = {
    .kind = AGENT__REQUEST__KIND_WATCH,
    .streams_responses = true,
};

static const Method methods[] = {
    {"Stat", serve_by_relay, .relay = &describe},
    {"List", serve_by_relay, .relay = &list},
    {"MakeDirectory", serve_by_relay, .relay = &make_directory},
    {"Move", serve_by_relay, .relay = &move},
    {"Remove", serve_by_relay, .relay = &remove_file},
    {"Download", .begin = download_begin},
    {"Upload", serve_by_relay, REQUESTS_STREAM, .relay = &upload},
    {"Watch", serve_by_relay, .relay = &watch},
    {0},
};

const Service files_service = {&tine__v1__files__descriptor, methods};
