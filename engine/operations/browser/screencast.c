/* A DevTools session with one page delivers its frames, and an event whenever the browser's targets
 * change. Such an event, or the end of the session, schedules a refresh: the list of pages is
 * fetched again, since only that has their order. The refresh decides which page is shown, and
 * notices if the browser is gone.
 *
 * Chromium sends a few frames and then waits for their acknowledgements, so a reader that pauses
 * gets the page as it is by then, and no backlog. */
#include "engine/operations/browser/screencast.h"

#include "engine/operations/browser/devtools.h"

enum {
    /* Gathers a burst of changes into one refresh. */
    REFRESH_DELAY_MS = 100,
    /* With no page there is no session to report a new one. */
    EMPTY_REFRESH_DELAY_MS = 1000,
    JPEG_QUALITY = 80,
    OWED_ACKS_MAX = 16,
};

struct Screencast {
    Link *link;
    const ScreencastHandlers *handlers;
    void *data;
    bool paused;

    GSource *refresh;  /* ready when the list is due to be read */
    Devtools *listing; /* while it is being read */
    bool is_stale;     /* there has been a change since that began */
    GPtrArray *tabs;   /* NULL before the first list */
    char *selector;    /* to apply at the next refresh */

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
    g_source_destroy(screencast->refresh);
    g_clear_pointer(&screencast->listing, devtools_free);
    g_clear_pointer(&screencast->page, devtools_free);
    screencast->handlers->failed(error, screencast->data);
}

static void refresh_schedule(Screencast *screencast, int64_t delay_ms)
{
    screencast->is_stale = true;
    if (!screencast->listing && !screencast->paused &&
        !g_source_is_destroyed(screencast->refresh) &&
        g_source_get_ready_time(screencast->refresh) < 0)
        g_source_set_ready_time(screencast->refresh, g_get_monotonic_time() + delay_ms * 1000);
}

/* The page */

/* Acknowledgements are counted rather than queued, since a guest could send frames and read
 * nothing. */
static void acks_send(Screencast *screencast)
{
    Devtools *page = screencast->page;
    for (; page && screencast->owed_acks > 0 && devtools_is_writable(page); screencast->owed_acks--)
        devtools_send(page, "Page.screencastFrameAck",
                      json_pack("{s:i}", "sessionId", screencast->frame_session));
}

static void frame_take(Screencast *screencast, json_t *event)
{
    g_autoptr(GBytes) jpeg = guest_json_bytes(event, "data");
    screencast->frame_session = guest_json_count(event, "sessionId");
    screencast->owed_acks = MIN(screencast->owed_acks + 1, OWED_ACKS_MAX);
    acks_send(screencast);
    screencast->handlers->frame(jpeg, guest_json_count(event, "metadata.deviceWidth"),
                                guest_json_count(event, "metadata.deviceHeight"), screencast->data);
}

static void dialog_take(Screencast *screencast, json_t *event)
{
    g_autofree char *type = guest_json_label(event, "type");
    g_autofree char *message = guest_json_label(event, "message");
    g_autofree char *default_text = guest_json_label(event, "defaultPrompt");
    screencast->handlers->dialog(type, message, default_text, screencast->data);
}

static void on_page_message(json_t *message, void *data)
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
        refresh_schedule(screencast, REFRESH_DELAY_MS);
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
    refresh_schedule(screencast, REFRESH_DELAY_MS);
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
    devtools_send(page, "Target.setDiscoverTargets", json_pack("{s:b}", "discover", true));
    devtools_send(page, "Page.enable", NULL);
    devtools_send(page, "Page.bringToFront", NULL);
    devtools_send(page, "Page.startScreencast",
                  json_pack("{s:s, s:i}", "format", "jpeg", "quality", JPEG_QUALITY));
    return true;
}

/* The list */

/* NULL if there are no tabs. */
static const Tab *tab_choose(Screencast *screencast, GPtrArray *tabs)
{
    const Tab *selected =
        screencast->selector ? tabs_choose(tabs, screencast->selector, NULL) : NULL;
    if (selected || tabs->len == 0)
        return selected;
    const Tab *newest = tabs->pdata[0];
    if (screencast->tabs && !tabs_find(screencast->tabs, newest->id))
        return newest;
    return tabs_find(tabs, screencast->shown_id) ?: tabs_choose(tabs, "", NULL);
}

static bool list_take(Screencast *screencast, json_t *targets, GError **error)
{
    g_autoptr(GPtrArray) tabs = tabs_read(targets, error);
    if (!tabs || (!screencast->tabs && *screencast->selector &&
                  !tabs_choose(tabs, screencast->selector, error)))
        return false;
    const Tab *shown = tab_choose(screencast, tabs);
    g_clear_pointer(&screencast->selector, g_free);
    g_clear_pointer(&screencast->tabs, g_ptr_array_unref);
    screencast->tabs = g_ptr_array_ref(tabs);
    if (!page_show(screencast, shown, error))
        return false;

    if (screencast->is_stale || !shown)
        refresh_schedule(screencast, shown ? REFRESH_DELAY_MS : EMPTY_REFRESH_DELAY_MS);
    screencast->handlers->tabs(tabs, shown, screencast->data);
    on_page_writable(screencast);
    return true;
}

static void on_list(json_t *targets, void *data)
{
    Screencast *screencast = data;
    g_clear_pointer(&screencast->listing, devtools_free);
    g_autoptr(GError) error = NULL;
    /* A flush waits for a reply from the page that is shown, so do not leave that page. */
    if (!screencast->flush_id && !list_take(screencast, targets, &error))
        screencast_fail(error, screencast);
}

static bool refresh_begin(Screencast *screencast, GError **error)
{
    static const DevtoolsHandlers handlers = {on_list, screencast_fail, NULL};
    g_source_set_ready_time(screencast->refresh, -1);
    screencast->is_stale = false;
    screencast->listing = devtools_list(screencast->link, &handlers, screencast, error);
    return screencast->listing != NULL;
}

static gboolean on_refresh_due(GSource *source, GSourceFunc callback, void *screencast)
{
    g_autoptr(GError) error = NULL;
    if (!refresh_begin(screencast, &error))
        screencast_fail(error, screencast);
    return G_SOURCE_CONTINUE;
}

Screencast *screencast_begin(Link *link, GMainContext *context, const char *selector,
                             const ScreencastHandlers *handlers, void *data, GError **error)
{
    static GSourceFuncs refresh_functions = {.dispatch = on_refresh_due};
    Screencast *screencast = g_new(Screencast, 1);
    *screencast = (Screencast){
        .link = link_ref(link),
        .handlers = handlers,
        .data = data,
        .refresh = g_source_new(&refresh_functions, sizeof(GSource)),
        .selector = g_strdup(selector),
    };
    g_source_set_callback(screencast->refresh, NULL, screencast, NULL);
    g_source_attach(screencast->refresh, context);
    if (!refresh_begin(screencast, error))
        g_clear_pointer(&screencast, screencast_free);
    return screencast;
}

void screencast_free(Screencast *screencast)
{
    g_source_destroy(screencast->refresh);
    g_source_unref(screencast->refresh);
    g_clear_pointer(&screencast->listing, devtools_free);
    g_clear_pointer(&screencast->page, devtools_free);
    g_clear_pointer(&screencast->tabs, g_ptr_array_unref);
    link_unref(screencast->link);
    g_free(screencast->selector);
    g_free(screencast->shown_id);
    g_free(screencast);
}

void screencast_select_tab(Screencast *screencast, const char *selector)
{
    g_free(screencast->selector);
    screencast->selector = g_strdup(selector);
    refresh_schedule(screencast, 0);
}

void screencast_send(Screencast *screencast, const char *method, json_t *parameters)
{
    screencast->has_input = true;
    if (screencast->page)
        devtools_send(screencast->page, method, parameters);
    else
        json_decref(parameters);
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
        refresh_schedule(screencast, REFRESH_DELAY_MS);
}
