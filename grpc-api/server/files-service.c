/* tine.v1.Files */
#include "grpc-api/proto/tine/v1/files.pb-c.h"
#include "grpc-api/server/relay.h"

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

static const Translation describe = {
    .kind = AGENT__REQUEST__KIND_STAT,
    .response_type = &tine__v1__file_info__descriptor,
};

static const Translation list = {
    .kind = AGENT__REQUEST__KIND_LIST_FILES,
    .response_type = &tine__v1__list_files_response__descriptor,
    .streams_responses = true,
};

static const Translation make_directory = {
    .kind = AGENT__REQUEST__KIND_MAKE_DIRECTORY,
    .response_type = &tine__v1__make_directory_response__descriptor,
};

static const Translation move = {
    .kind = AGENT__REQUEST__KIND_MOVE,
    .response_type = &tine__v1__move_response__descriptor,
};

static const Translation remove_file = {
    .kind = AGENT__REQUEST__KIND_REMOVE,
    .response_type = &tine__v1__remove_file_response__descriptor,
};

static const Translation download = {
    .kind = AGENT__REQUEST__KIND_DOWNLOAD,
    .response_type = &tine__v1__tree_part__descriptor,
    .streams_responses = true,
};

static const Translation download_with_extras = {
    .kind = AGENT__REQUEST__KIND_DOWNLOAD_WITH_EXTRAS,
    .response_type = &tine__v1__tree_part__descriptor,
    .streams_responses = true,
};

static void download_begin(Daemon *daemon, Call *call, const Method *method, const void *message)
{
    const Tine__V1__DownloadRequest *request = message;
    Method chosen = *method;
    chosen.translation = request->holes || request->attributes ? &download_with_extras : &download;
    relay_begin(daemon, call, &chosen, message);
}

static const Translation upload = {
    .kind = AGENT__REQUEST__KIND_UPLOAD,
    .response_type = &tine__v1__upload_response__descriptor,
    .open = upload_open,
    .send = upload_send,
};

static const Translation watch = {
    .kind = AGENT__REQUEST__KIND_WATCH,
    .response_type = &tine__v1__file_event__descriptor,
    .streams_responses = true,
};

const Method files_methods[] = {
    {"Stat", relay_begin, .translation = &describe},
    {"List", relay_begin, .translation = &list},
    {"MakeDirectory", relay_begin, .translation = &make_directory},
    {"Move", relay_begin, .translation = &move},
    {"Remove", relay_begin, .translation = &remove_file},
    {"Download", .begin = download_begin},
    {"Upload", relay_begin, REQUESTS_STREAM, .translation = &upload},
    {"Watch", relay_begin, .translation = &watch},
    {0},
};
