#include "engine/operations/browser/screenshot.h"

#include "engine/operations/browser/devtools.h"

/* A PNG's signature and the head of its first chunk, which the width and the height follow. */
#define PNG_START "\x89PNG\r\n\x1a\n\0\0\0\rIHDR"

struct Screenshot {
    Link *link;
    char *selector;
    bool full_page;
    ScreenshotFunc done;
    void *data;

    Devtools *devtools; /* for the list, and then for the page */
    GPtrArray *tabs;
    const Tab *tab;
    /* The command that awaits a reply, and what to do with that. */
    int32_t awaited_id;
    bool (*next)(Screenshot *screenshot, json_t *reply, GError **error);
};

static bool attempt_begin(Screenshot *screenshot, GError **error);

static void screenshot_end(Screenshot *screenshot, const Picture *picture, const GError *error)
{
    g_clear_pointer(&screenshot->devtools, devtools_free);
    screenshot->done(picture, error, screenshot->data);
}

static void on_failed(const GError *error, void *data)
{
    screenshot_end(data, NULL, error);
}

static bool capture_take(Screenshot *screenshot, json_t *reply, GError **error)
{
    g_autoptr(GBytes) png = guest_json_bytes(reply, "result.data");
    struct {
        char start[sizeof PNG_START - 1];
        uint32_t width;
        uint32_t height;
    } head = {0};
    if (g_bytes_get_size(png) >= sizeof head)
        memcpy(&head, g_bytes_get_data(png, NULL), sizeof head);
    if (memcmp(head.start, PNG_START, sizeof head.start) != 0)
        return fail(error, TINE_ERROR_FAILED, "the browser's picture is not a PNG");

    Picture picture = {screenshot->tab, png, g_ntohl(head.width), g_ntohl(head.height)};
    screenshot_end(screenshot, &picture, NULL);
    return true;
}

static void capture_request(Screenshot *screenshot, json_t *area)
{
    screenshot->awaited_id = devtools_send(screenshot->devtools, "Page.captureScreenshot", area);
    screenshot->next = capture_take;
}

static bool metrics_take(Screenshot *screenshot, json_t *reply, GError **error)
{
    json_t *clip = json_pack("{s:i, s:i, s:i, s:i, s:i}", "x", 0, "y", 0, "width",
                             guest_json_count(reply, "result.cssContentSize.width"), "height",
                             guest_json_count(reply, "result.cssContentSize.height"), "scale", 1);
    json_t *area = json_pack("{s:b, s:o}", "captureBeyondViewport", true, "clip", clip);
    capture_request(screenshot, area);
    return true;
}

/* If the page navigates during a capture, Chromium refuses the capture or never answers. */
static bool reports_navigation(json_t *message)
{
    static const char *const refusals[] = {"Not attached to an active page",
                                           "Inspected target navigated or closed", NULL};
    return g_strv_contains(refusals, guest_json_string(message, "error.message")) ||
           (g_str_equal(guest_json_string(message, "method"), "Page.frameNavigated") &&
            !guest_json_find(message, "params.frame.parentId"));
}

static void on_page_message(json_t *message, void *data)
{
    Screenshot *screenshot = data;
    g_autoptr(GError) error = NULL;
    if (g_str_equal(guest_json_string(message, "method"), "Inspector.targetCrashed"))
        fail(&error, TINE_ERROR_WRONG_STATE, "the page has crashed");
    else if (reports_navigation(message))
        attempt_begin(screenshot, &error);
    else if (guest_json_count(message, "id") == screenshot->awaited_id &&
             devtools_check_reply(message, &error))
        screenshot->next(screenshot, message, &error);
    if (error)
        on_failed(error, screenshot);
}

static bool page_attach(Screenshot *screenshot, json_t *targets, GError **error)
{
    static const DevtoolsHandlers handlers = {on_page_message, on_failed, NULL};
    g_clear_pointer(&screenshot->devtools, devtools_free);
    g_autoptr(GPtrArray) tabs = tabs_read(targets, error);
    if (!tabs)
        return false;
    const Tab *tab = tabs_find(tabs, screenshot->tab ? screenshot->tab->id : NULL)
                         ?: tabs_choose(tabs, screenshot->selector, error);
    if (!tab)
        return false;
    g_clear_pointer(&screenshot->tabs, g_ptr_array_unref);
    screenshot->tabs = g_steal_pointer(&tabs);
    screenshot->tab = tab;
    screenshot->devtools = devtools_attach(screenshot->link, tab->id, &handlers, screenshot, error);
    if (!screenshot->devtools)
        return false;

    /* These make Chromium report a crash, even an earlier one, and a navigation. */
    devtools_send(screenshot->devtools, "Inspector.enable", NULL);
    devtools_send(screenshot->devtools, "Page.enable", NULL);
    if (screenshot->full_page) {
        screenshot->awaited_id = devtools_send(screenshot->devtools, "Page.getLayoutMetrics", NULL);
        screenshot->next = metrics_take;
    } else {
        capture_request(screenshot, NULL);
    }
    return true;
}

static void on_list(json_t *targets, void *data)
{
    g_autoptr(GError) error = NULL;
    if (!page_attach(data, targets, &error))
        on_failed(error, data);
}

/* A later attempt keeps to the same tab, but learns its new address. */
static bool attempt_begin(Screenshot *screenshot, GError **error)
{
    static const DevtoolsHandlers handlers = {on_list, on_failed, NULL};
    g_clear_pointer(&screenshot->devtools, devtools_free);
    screenshot->devtools = devtools_list(screenshot->link, &handlers, screenshot, error);
    return screenshot->devtools != NULL;
}

Screenshot *screenshot_begin(Link *link, const char *selector, bool full_page, ScreenshotFunc done,
                             void *data, GError **error)
{
    Screenshot *screenshot = g_new(Screenshot, 1);
    *screenshot = (Screenshot){
        .link = link_ref(link),
        .selector = g_strdup(selector),
        .full_page = full_page,
        .done = done,
        .data = data,
    };
    if (!attempt_begin(screenshot, error))
        g_clear_pointer(&screenshot, screenshot_free);
    return screenshot;
}

void screenshot_free(Screenshot *screenshot)
{
    g_clear_pointer(&screenshot->devtools, devtools_free);
    g_clear_pointer(&screenshot->tabs, g_ptr_array_unref);
    link_unref(screenshot->link);
    g_free(screenshot->selector);
    g_free(screenshot);
}
