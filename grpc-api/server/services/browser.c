/* tine.v1.Browser */
#include "engine/operations/browser/screencast.h"
#include "engine/operations/browser/screenshot.h"
#include "grpc-api/server/services/browser-input.h"
#include "grpc-api/server/services/services.h"

enum {
    /* Generous: it is for a page that hangs, not for one that is emulated on a busy host. */
    DEFAULT_TIMEOUT_MS = 120 * 1000,
};

/* Both methods find the VM's link, and then give its browser a limited time to answer. */
typedef struct Session Session;

typedef struct {
    const char *purpose; /* for errors: "cannot PURPOSE 'VM'" */
    /* Their data is the Session. `ended` must be on_call_ended(). */
    CallHandlers handlers;
    /* Sets `work`, once there is a link. */
    bool (*start)(Session *session, GError **error);
    GDestroyNotify free_work;
} SessionType;

struct Session {
    const SessionType *type;
    Daemon *daemon;
    void *request; /* the first */
    char *vm;
    bool wake;
    uint64_t timeout_ms;
    Call *call;
    Link *link;
    GSource *timer;
    void *work; /* a Screenshot or a Screencast */
};

static void session_stop_timer(Session *session)
{
    if (session->timer)
        g_source_destroy(session->timer);
    g_clear_pointer(&session->timer, g_source_unref);
}

static void session_free(void *data)
{
    Session *session = data;
    session_stop_timer(session);
    if (session->work)
        session->type->free_work(session->work);
    g_clear_pointer(&session->link, link_unref);
    message_free(session->request);
    g_free(session->vm);
    g_free(session);
}

static void on_call_ended(Call *call, const GError *error, void *data)
{
    session_free(data);
}

static void session_fail(const GError *error, void *data)
{
    Session *session = data;
    g_autoptr(GError) explained = g_error_copy(error);
    fail_context(&explained, "cannot %s '%s'", session->type->purpose, session->vm);
    call_finish(session->call, explained);
}

static gboolean on_timeout(void *data)
{
    Session *session = data;
    g_autoptr(GError) error = NULL;
    fail(&error, TINE_ERROR_TIMEOUT,
         "its browser gave no answer in %g s; a script or a dialog may be holding the page",
         (double)session->timeout_ms / 1000);
    session_fail(error, session);
    return G_SOURCE_REMOVE;
}

static bool session_find_link(BlockingCall *blocking, void *data, Task *task, GError **error)
{
    Session *session = data;
    session->link = engine_link(session->daemon->engine, session->vm, session->wake, task, error);
    return session->link != NULL;
}

static void session_open(Call *call, void *data)
{
    Session *session = data;
    session->call = call;
    call_set_handlers(call, &session->type->handlers, session);
    session->timer = g_timeout_source_new(MIN(session->timeout_ms, G_MAXUINT));
    g_source_set_callback(session->timer, on_timeout, session, NULL);
    g_source_attach(session->timer, session->daemon->context);

    g_autoptr(GError) error = NULL;
    if (!session->type->start(session, &error))
        session_fail(error, session);
}

/* `timeout_ms` is 0 for the default. */
static void session_begin(Daemon *daemon, Call *call, const SessionType *type,
                          const ProtobufCMessage *request, const char *vm, bool wake,
                          uint64_t timeout_ms)
{
    static const BlockingCallType lookup = {session_find_link, session_open, session_free};
    Session *session = g_new(Session, 1);
    *session = (Session){
        .type = type,
        .daemon = daemon,
        .request = message_copy(request),
        .vm = g_strdup(vm),
        .wake = wake,
        .timeout_ms = timeout_ms ?: DEFAULT_TIMEOUT_MS,
        .link = engine_link_if_ready(daemon->engine, vm),
    };
    if (session->link)
        session_open(call, session);
    else
        blocking_call_start(daemon, call, &lookup, NULL, session);
}

/* The result points into `tab`. */
static Tine__V1__BrowserPage tab_to_api(const Tab *tab)
{
    Tine__V1__BrowserPage page = TINE__V1__BROWSER_PAGE__INIT;
    page.id = tab->id;
    page.url = tab->url;
    page.title = tab->title;
    return page;
}

/* Screenshot */

static void on_screenshot_done(const Picture *picture, const GError *error, void *data)
{
    Session *session = data;
    if (error) {
        session_fail(error, session);
        return;
    }
    Tine__V1__BrowserPage page = tab_to_api(picture->tab);
    Tine__V1__ScreenshotResponse response = TINE__V1__SCREENSHOT_RESPONSE__INIT;
    response.png.data = (uint8_t *)g_bytes_get_data(picture->png, &response.png.len);
    response.width = picture->width;
    response.height = picture->height;
    response.page = &page;
    call_send(session->call, &response.base);
    call_finish(session->call, NULL);
}

static bool screenshot_start(Session *session, GError **error)
{
    const Tine__V1__ScreenshotRequest *request = session->request;
    session->work = screenshot_begin(session->link, request->page, request->full_page,
                                     on_screenshot_done, session, error);
    return session->work != NULL;
}

static void serve_screenshot(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const SessionType type = {
        .purpose = "take a screenshot of",
        .handlers.ended = on_call_ended,
        .start = screenshot_start,
        .free_work = (GDestroyNotify)screenshot_free,
    };
    const Tine__V1__ScreenshotRequest *asked = request;
    session_begin(daemon, call, &type, request, asked->vm, true, asked->timeout_ms);
}

/* View: from the browser to the client */

static void event_send(Session *session, const Tine__V1__ViewEvent *event)
{
    call_send(session->call, &event->base);
    screencast_set_paused(session->work, call_is_congested(session->call));
}

static void on_call_drained(Call *call, void *data)
{
    Session *session = data;
    screencast_set_paused(session->work, false);
}

static void on_tabs(GPtrArray *tabs, const Tab *shown, void *session)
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
    session_stop_timer(session);
    event_send(session, &event);
}

static void on_frame(GBytes *jpeg, uint32_t width, uint32_t height, void *session)
{
    Tine__V1__ViewFrame frame = TINE__V1__VIEW_FRAME__INIT;
    frame.jpeg.data = (uint8_t *)g_bytes_get_data(jpeg, &frame.jpeg.len);
    frame.width = width;
    frame.height = height;

    Tine__V1__ViewEvent event = TINE__V1__VIEW_EVENT__INIT;
    event.event_case = TINE__V1__VIEW_EVENT__EVENT_FRAME;
    event.frame = &frame;
    event_send(session, &event);
}

static void on_dialog(const char *type, const char *message, const char *default_text,
                      void *session)
{
    Tine__V1__BrowserDialog dialog = TINE__V1__BROWSER_DIALOG__INIT;
    dialog.type = (char *)type;
    dialog.message = (char *)message;
    dialog.default_text = (char *)default_text;

    Tine__V1__ViewEvent event = TINE__V1__VIEW_EVENT__INIT;
    event.event_case = TINE__V1__VIEW_EVENT__EVENT_DIALOG;
    event.dialog = &dialog;
    event_send(session, &event);
}

/* View: from the client to the browser */

static void on_writable(void *data)
{
    Session *session = data;
    call_set_paused(session->call, !screencast_is_writable(session->work));
}

static void on_request(Call *call, const ProtobufCMessage *message, void *data)
{
    Session *session = data;
    const Tine__V1__ViewRequest *request = (const Tine__V1__ViewRequest *)message;
    PageCommand command;
    g_autoptr(GError) error = NULL;
    if (!page_command_from_input(request, &command, &error)) {
        session_fail(error, session);
        return;
    }
    if (command.method)
        screencast_send(session->work, command.method, command.parameters);
    if (*request->page)
        screencast_select_tab(session->work, request->page);
    on_writable(session);
}

static void on_requests_closed(Call *call, void *data)
{
    Session *session = data;
    screencast_flush(session->work);
}

static void on_flushed(void *data)
{
    Session *session = data;
    call_finish(session->call, NULL);
}

static bool view_start(Session *session, GError **error)
{
    static const ScreencastHandlers handlers = {on_tabs,     on_frame,   on_dialog,
                                                on_writable, on_flushed, session_fail};
    const Tine__V1__ViewRequest *first = session->request;
    session->work = screencast_begin(session->link, session->daemon->context, first->page,
                                     &handlers, session, error);
    return session->work != NULL;
}

static void serve_view(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const SessionType type = {
        .purpose = "view",
        .handlers = {on_request, on_requests_closed, on_call_drained, on_call_ended},
        .start = view_start,
        .free_work = (GDestroyNotify)screencast_free,
    };
    const Tine__V1__ViewRequest *first = request;
    session_begin(daemon, call, &type, request, first->vm, first->wake, 0);
}

static const Method methods[] = {
    {"Screenshot", .begin = serve_screenshot},
    {"View", serve_view, .requests = REQUESTS_STREAM},
    {0},
};

const Service browser_service = {&tine__v1__browser__descriptor, methods};
