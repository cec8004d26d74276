/* A session with one page brings its frames, and word of any change among the browser's targets.
 * Such a change, or the session's end, leads to a new look at the list of pages, which alone has
 * their order. That look decides which page is shown, and whether the browser is still there.
 *
 * Chromium sends a few frames and then waits for their acknowledgements, so a reader that pauses
 * gets the page as it is by then, and no backlog. */
#include "engine/operations/browser/screencast.h"

#include "engine/operations/browser/devtools.h"

enum {
    /* Gathers a burst of changes into one look. */
    LOOK_DELAY_MS = 100,
    /* With no page there is no session to bring word of one. */
    EMPTY_LOOK_DELAY_MS = 1000,
    JPEG_QUALITY = 80,
    OWED_ACKS_MAX = 16,
};

struct Screencast {
    Link *link;
    const ScreencastHandlers *handlers;
    void *data;
    bool paused;

    GSource *look;     /* ready when the list is due to be read */
    Devtools *listing; /* while it is being read */
    bool is_stale;     /* there has been a change since that began */
    GPtrArray *tabs;   /* NULL before the first list */
    char *wish;        /* for the next list to grant */

    char *shown_id;
    Devtools *page;
    int32_t frame_session;
    unsigned owed_acks;
    bool has_input;
    int32_t flush_id; /* of the command whose reply ends a flush, or 0 */
};

static void screencast_fail(const GError *error, void *data)
{
    Screencast *screencast = data;
    g_source_destroy(screencast->look);
    g_clear_pointer(&screencast->listing, devtools_free);
    g_clear_pointer(&screencast->page, devtools_free);
    screencast->handlers->failed(error, screencast->data);
}

static void look_schedule(Screencast *screencast, int64_t delay_ms)
{
    screencast->is_stale = true;
    if (!screencast->listing && !screencast->paused && !g_source_is_destroyed(screencast->look) &&
        g_source_get_ready_time(screencast->look) < 0)
        g_source_set_ready_time(screencast->look, g_get_monotonic_time() + delay_ms * 1000);
}

/* The page */

/* They are counted rather than queued, since a guest could send frames and read nothing. */
static void acks_send(Screencast *screencast)
{
    Devtools *page = screencast->page;
    for (; page && screencast->owed_acks > 0 && devtools_is_writable(page); screencast->owed_acks--)
        devtools_send(page, "Page.screencastFrameAck",
                      g_variant_new_parsed("{'sessionId': <%i>}", screencast->frame_session));
}

static void frame_take(Screencast *screencast, JsonNode *event)
{
    g_autoptr(GBytes) jpeg = guest_json_bytes(event, "data");
    screencast->frame_session = guest_json_count(event, "sessionId");
    screencast->owed_acks = MIN(screencast->owed_acks + 1, OWED_ACKS_MAX);
    acks_send(screencast);
    screencast->handlers->frame(jpeg, guest_json_count(event, "metadata.deviceWidth"),
                                guest_json_count(event, "metadata.deviceHeight"), screencast->data);
}

static void dialog_take(Screencast *screencast, JsonNode *event)
{
    g_autofree char *type = guest_json_label(event, "type");
    g_autofree char *message = guest_json_label(event, "message");
    g_autofree char *default_text = guest_json_label(event, "defaultPrompt");
    screencast->handlers->dialog(type, message, default_text, screencast->data);
}

static void on_page_message(JsonNode *message, void *data)
{
    Screencast *screencast = data;
    const char *method = guest_json_string(message, "method");
    if (screencast->flush_id && (int32_t)guest_json_count(message, "id") == screencast->flush_id)
        screencast->handlers->flushed(screencast->data);
    else if (g_str_equal(method, "Page.screencastFrame"))
        frame_take(screencast, guest_json_find(message, "params"));
    else if (g_str_equal(method, "Page.javascriptDialogOpening"))
        dialog_take(screencast, guest_json_find(message, "params"));
    else if (g_str_has_prefix(method, "Target.") || g_str_equal(method, "Page.loadEventFired"))
        look_schedule(screencast, LOOK_DELAY_MS);
}

static void on_page_writable(void *data)
{
    Screencast *screencast = data;
    acks_send(screencast);
    screencast->handlers->writable(screencast->data);
}

static void on_page_failed(const GError *error, void *data)
{
    Screencast *screencast = data;
    if (error->code != TINE_ERROR_UNAVAILABLE) {
        screencast_fail(error, screencast);
        return;
    }
    g_clear_pointer(&screencast->page, devtools_free);
    look_schedule(screencast, LOOK_DELAY_MS);
    if (screencast->flush_id)
        screencast->handlers->flushed(screencast->data);
    else
        on_page_writable(screencast);
}

static bool page_show(Screencast *screencast, const Tab *tab, GError **error)
{
    static const DevtoolsHandlers handlers = {on_page_message, on_page_failed, on_page_writable};
    if (tab && screencast->page && g_str_equal(tab->id, screencast->shown_id))
        return true;
    g_clear_pointer(&screencast->page, devtools_free);
    g_free(screencast->shown_id);
    screencast->shown_id = tab ? g_strdup(tab->id) : NULL;
    if (!tab)
        return true;

    Devtools *page = devtools_attach(screencast->link, tab->id, &handlers, screencast, error);
    if (!page)
        return false;
    screencast->page = page;
    screencast->owed_acks = 0;
    devtools_set_paused(page, screencast->paused);
    devtools_send(page, "Target.setDiscoverTargets", g_variant_new_parsed("{'discover': <true>}"));
    devtools_send(page, "Page.enable", NULL);
    devtools_send(page, "Page.bringToFront", NULL);
    devtools_send(page, "Page.startScreencast",
                  g_variant_new_parsed("{'format': <'jpeg'>, 'quality': <%i>}", JPEG_QUALITY));
    return true;
}

/* The list */

/* NULL if there are no tabs. */
static const Tab *tab_choose(Screencast *screencast, GPtrArray *tabs)
{
    const Tab *wished = screencast->wish ? tabs_choose(tabs, screencast->wish, NULL) : NULL;
    if (wished || tabs->len == 0)
        return wished;
    const Tab *newest = tabs->pdata[0];
    if (screencast->tabs && !tabs_find(screencast->tabs, newest->id))
        return newest;
    return tabs_find(tabs, screencast->shown_id) ?: tabs_choose(tabs, "", NULL);
}

static bool list_take(Screencast *screencast, JsonNode *targets, GError **error)
{
    g_autoptr(GPtrArray) tabs = tabs_read(targets, error);
    if (!tabs ||
        (!screencast->tabs && *screencast->wish && !tabs_choose(tabs, screencast->wish, error)))
        return false;
    const Tab *shown = tab_choose(screencast, tabs);
    g_clear_pointer(&screencast->wish, g_free);
    g_clear_pointer(&screencast->tabs, g_ptr_array_unref);
    screencast->tabs = g_ptr_array_ref(tabs);
    if (!page_show(screencast, shown, error))
        return false;

    if (screencast->is_stale || !shown)
        look_schedule(screencast, shown ? LOOK_DELAY_MS : EMPTY_LOOK_DELAY_MS);
    screencast->handlers->tabs(tabs, shown, screencast->data);
    on_page_writable(screencast);
    return true;
}

static void on_list(JsonNode *targets, void *data)
{
    Screencast *screencast = data;
    g_clear_pointer(&screencast->listing, devtools_free);
    g_autoptr(GError) error = NULL;
    /* A flush waits on the page that is shown, so that one stays. */
    if (!screencast->flush_id && !list_take(screencast, targets, &error))
        screencast_fail(error, screencast);
}

static bool look_begin(Screencast *screencast, GError **error)
{
    static const DevtoolsHandlers handlers = {on_list, screencast_fail, NULL};
    g_source_set_ready_time(screencast->look, -1);
    screencast->is_stale = false;
    screencast->listing = devtools_list(screencast->link, &handlers, screencast, error);
    return screencast->listing != NULL;
}

static gboolean on_look_due(GSource *source, GSourceFunc callback, void *screencast)
{
    g_autoptr(GError) error = NULL;
    if (!look_begin(screencast, &error))
        screencast_fail(error, screencast);
    return G_SOURCE_CONTINUE;
}

Screencast *screencast_begin(Link *link, GMainContext *context, const char *wish,
                             const ScreencastHandlers *handlers, void *data, GError **error)
{
    static GSourceFuncs look_functions = {.dispatch = on_look_due};
    Screencast *screencast = g_new(Screencast, 1);
    *screencast = (Screencast){
        .link = link_ref(link),
        .handlers = handlers,
        .data = data,
        .look = g_source_new(&look_functions, sizeof(GSource)),
        .wish = g_strdup(wish),
    };
    g_source_set_callback(screencast->look, NULL, screencast, NULL);
    g_source_attach(screencast->look, context);
    if (!look_begin(screencast, error))
        g_clear_pointer(&screencast, screencast_free);
    return screencast;
}

void screencast_free(Screencast *screencast)
{
    g_source_destroy(screencast->look);
    g_source_unref(screencast->look);
    g_clear_pointer(&screencast->listing, devtools_free);
    g_clear_pointer(&screencast->page, devtools_free);
    g_clear_pointer(&screencast->tabs, g_ptr_array_unref);
    link_unref(screencast->link);
    g_free(screencast->wish);
    g_free(screencast->shown_id);
    g_free(screencast);
}

void screencast_move(Screencast *screencast, const char *wish)
{
    g_free(screencast->wish);
    screencast->wish = g_strdup(wish);
    look_schedule(screencast, 0);
}

void screencast_send(Screencast *screencast, const char *method, GVariant *parameters)
{
    screencast->has_input = true;
    if (screencast->page)
        devtools_send(screencast->page, method, parameters);
    else if (parameters)
        g_variant_unref(g_variant_ref_sink(parameters));
}

/* The browser takes commands in order, and answers this one even while a dialog holds the page. */
void screencast_flush(Screencast *screencast)
{
    if (screencast->page && screencast->has_input)
        screencast->flush_id = devtools_send(screencast->page, "Browser.getVersion", NULL);
    else
        screencast->handlers->flushed(screencast->data);
}

bool screencast_is_writable(Screencast *screencast)
{
    return !screencast->page || devtools_is_writable(screencast->page);
}

void screencast_set_paused(Screencast *screencast, bool paused)
{
    screencast->paused = paused;
    if (screencast->page)
        devtools_set_paused(screencast->page, paused);
    if (screencast->is_stale)
        look_schedule(screencast, LOOK_DELAY_MS);
}
