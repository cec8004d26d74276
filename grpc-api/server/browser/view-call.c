#include "engine/operations/browser/screencast.h"
#include "grpc-api/server/browser/calls.h"
#include "grpc-api/server/browser/input.h"
#include "grpc-api/server/browser/visit.h"

/* From the browser to the client */

static void event_send(Visit *visit, const Tine__V1__ViewEvent *event)
{
    call_send(visit->call, &event->base);
    screencast_set_paused(visit->work, call_is_congested(visit->call));
}

static void on_call_drained(Call *call, void *data)
{
    Visit *visit = data;
    screencast_set_paused(visit->work, false);
}

static void on_tabs(GPtrArray *tabs, const Tab *shown, void *visit)
{
    g_autofree Tine__V1__BrowserPage *pages = g_new(Tine__V1__BrowserPage, tabs->len);
    g_autofree Tine__V1__BrowserPage **pointers = g_new(Tine__V1__BrowserPage *, tabs->len);
    for (unsigned i = 0; i < tabs->len; i++) {
        pages[i] = tab_to_api(tabs->pdata[i]);
        pointers[i] = &pages[i];
    }
    Tine__V1__BrowserPages list = TINE__V1__BROWSER_PAGES__INIT;
    list.n_pages = tabs->len;
    list.pages = pointers;
    list.shown = shown ? shown->id : "";

    Tine__V1__ViewEvent event = TINE__V1__VIEW_EVENT__INIT;
    event.event_case = TINE__V1__VIEW_EVENT__EVENT_PAGES;
    event.pages = &list;
    visit_note_answer(visit);
    event_send(visit, &event);
}

static void on_frame(GBytes *jpeg, uint32_t width, uint32_t height, void *visit)
{
    Tine__V1__ViewFrame frame = TINE__V1__VIEW_FRAME__INIT;
    frame.jpeg.data = (uint8_t *)g_bytes_get_data(jpeg, &frame.jpeg.len);
    frame.width = width;
    frame.height = height;

    Tine__V1__ViewEvent event = TINE__V1__VIEW_EVENT__INIT;
    event.event_case = TINE__V1__VIEW_EVENT__EVENT_FRAME;
    event.frame = &frame;
    event_send(visit, &event);
}

static void on_dialog(const char *type, const char *message, const char *default_text, void *visit)
{
    Tine__V1__BrowserDialog dialog = TINE__V1__BROWSER_DIALOG__INIT;
    dialog.type = (char *)type;
    dialog.message = (char *)message;
    dialog.default_text = (char *)default_text;

    Tine__V1__ViewEvent event = TINE__V1__VIEW_EVENT__INIT;
    event.event_case = TINE__V1__VIEW_EVENT__EVENT_DIALOG;
    event.dialog = &dialog;
    event_send(visit, &event);
}

/* From the client to the browser */

static void on_writable(void *data)
{
    Visit *visit = data;
    call_set_paused(visit->call, !screencast_is_writable(visit->work));
}

static void on_request(Call *call, const ProtobufCMessage *message, void *data)
{
    Visit *visit = data;
    const Tine__V1__ViewRequest *request = (const Tine__V1__ViewRequest *)message;
    PageCommand command;
    g_autoptr(GError) error = NULL;
    if (!page_command_from_input(request, &command, &error)) {
        visit_fail(error, visit);
        return;
    }
    if (command.method)
        screencast_send(visit->work, command.method, command.parameters);
    if (*request->page)
        screencast_move(visit->work, request->page);
    on_writable(visit);
}

static void on_requests_closed(Call *call, void *data)
{
    Visit *visit = data;
    screencast_flush(visit->work);
}

static void on_flushed(void *data)
{
    Visit *visit = data;
    server_finish(visit->call, NULL);
}

static bool start(Visit *visit, GError **error)
{
    static const ScreencastHandlers handlers = {on_tabs,     on_frame,   on_dialog,
                                                on_writable, on_flushed, visit_fail};
    const Tine__V1__ViewRequest *first = visit->request;
    visit->work =
        screencast_begin(visit->link, visit->daemon->context, first->page, &handlers, visit, error);
    return visit->work != NULL;
}

void view_call_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const VisitType type = {
        .purpose = "view",
        .handlers = {on_request, on_requests_closed, on_call_drained, visit_end},
        .start = start,
        .free_work = (GDestroyNotify)screencast_free,
    };
    const Tine__V1__ViewRequest *first = request;
    visit_begin(daemon, call, &type, request, first->vm, first->wake, 0);
}
