/* tine.v1.Audit. The engine's own events have the same protobuf encoding as the API's. */
#include "grpc-api/proto/tine/v1/audit.pb-c.h"
#include "grpc-api/server/services/services.h"

static void *events_unpack(const uint8_t *bytes, size_t size, GError **error)
{
    return message_unpack(&tine__v1__events__descriptor, bytes, size, error);
}

/* Returns false if it has ended the call instead. */
typedef bool (*SendFunc)(Call *call, const uint8_t *bytes, size_t size);

static bool events_send(Call *call, const uint8_t *bytes, size_t size)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(ProtobufCMessage) events = events_unpack(bytes, size, &error);
    if (events)
        call_send(call, events);
    else
        call_finish(call, error);
    return events != NULL;
}

static bool capture_send(Call *call, const uint8_t *bytes, size_t size)
{
    Tine__V1__CapturePiece piece = TINE__V1__CAPTURE_PIECE__INIT;
    piece.data = (ProtobufCBinaryData){size, (uint8_t *)bytes};
    call_send(call, &piece.base);
    return true;
}

/* Read and DownloadCapture. Each piece is read by a BlockingCall of its own, so a slow client holds
 * no thread. */

typedef AuditReader *(*OpenFunc)(Engine *engine, const char *reference, GError **error);

typedef struct {
    Daemon *daemon;
    char *reference;
    OpenFunc open;
    SendFunc send;
    AuditReader *reader;
    GByteArray *piece;
} Download;

static void download_free(void *data)
{
    Download *download = data;
    g_clear_pointer(&download->reader, audit_reader_free);
    g_byte_array_unref(download->piece);
    g_free(download->reference);
    g_free(download);
}

static bool download_read(BlockingCall *blocking, void *data, Task *task, GError **error)
{
    Download *download = data;
    if (!download->reader)
        download->reader = download->open(download->daemon->engine, download->reference, error);
    g_byte_array_set_size(download->piece, 0);
    return download->reader && download->reader->read(download->reader, download->piece, error);
}

static void download_send(Call *call, void *data);

static void download_advance(Call *call, void *data)
{
    static const BlockingCallType type = {download_read, download_send, download_free};
    Download *download = data;
    if (download->daemon->stopping)
        finish_as_stopping(call);
    else
        blocking_call_start(download->daemon, call, &type, NULL, download);
}

static void on_download_ended(Call *call, const GError *error, void *data)
{
    download_free(data);
}

static void download_send(Call *call, void *data)
{
    static const CallHandlers handlers = {.drained = download_advance, .ended = on_download_ended};
    Download *download = data;
    const GByteArray *piece = download->piece;
    call_set_handlers(call, &handlers, download);
    if (piece->len == 0)
        call_finish(call, NULL);
    else if (download->send(call, piece->data, piece->len) && !call_is_congested(call))
        download_advance(call, download);
}

static void download_begin(Daemon *daemon, Call *call, const Tine__V1__ReadAuditRequest *request,
                           OpenFunc open, SendFunc send)
{
    Download *download = g_new(Download, 1);
    *download =
        (Download){daemon, g_strdup(request->reference), open, send, NULL, g_byte_array_new()};
    download_advance(call, download);
}

static void read_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    download_begin(daemon, call, request, engine_read_audit, events_send);
}

static void capture_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    download_begin(daemon, call, request, engine_read_capture, capture_send);
}

/* Watch */

typedef struct {
    Call *call;
    AuditWatch *watch;
} Watcher;

static void watcher_advance(Call *call, void *data)
{
    Watcher *watcher = data;
    g_autoptr(GBytes) events = call_is_congested(call) ? NULL : audit_watch_take(watcher->watch);
    if (events)
        events_send(call, g_bytes_get_data(events, NULL), g_bytes_get_size(events));
}

static gboolean on_events_ready(void *data)
{
    Watcher *watcher = data;
    watcher_advance(watcher->call, watcher);
    return G_SOURCE_CONTINUE;
}

static void on_watch_ended(Call *call, const GError *error, void *data)
{
    Watcher *watcher = data;
    g_clear_pointer(&watcher->watch, audit_watch_free);
    g_free(watcher);
}

static void watch_begin(Daemon *daemon, Call *call, const Method *method, const void *message)
{
    static const CallHandlers handlers = {.drained = watcher_advance, .ended = on_watch_ended};
    static const Tine__V1__Events none = TINE__V1__EVENTS__INIT;
    const Tine__V1__WatchAuditRequest *request = message;
    g_autoptr(GError) error = NULL;
    Watcher *watcher = g_new(Watcher, 1);
    watcher->call = call;
    watcher->watch =
        engine_watch_audit(daemon->engine, request->vm, on_events_ready, watcher, &error);
    call_set_handlers(call, &handlers, watcher);
    if (watcher->watch)
        call_send(call, &none.base);
    else
        call_finish(call, error);
}

static void *list_denials(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__ListDenialsRequest *request = message;
    g_autoptr(GBytes) events = engine_list_denials(engine, request->vm, request->process_id, error);
    return events ? events_unpack(g_bytes_get_data(events, NULL), g_bytes_get_size(events), error)
                  : NULL;
}

static const Method methods[] = {
    {"Read", .begin = read_begin},
    {"Watch", .begin = watch_begin},
    {"DownloadCapture", .begin = capture_begin},
    {"ListDenials", serve_on_loop, .answer = list_denials},
    {0},
};

const Service audit_service = {&tine__v1__audit__descriptor, methods};
