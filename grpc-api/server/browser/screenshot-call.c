#include "engine/operations/browser/screenshot.h"
#include "grpc-api/server/browser/calls.h"
#include "grpc-api/server/browser/visit.h"

static void on_done(const Picture *picture, const GError *error, void *data)
{
    Visit *visit = data;
    if (error) {
        visit_fail(error, visit);
        return;
    }
    Tine__V1__BrowserPage page = tab_to_api(picture->tab);
    Tine__V1__ScreenshotResponse response = TINE__V1__SCREENSHOT_RESPONSE__INIT;
    response.png.data = (uint8_t *)g_bytes_get_data(picture->png, &response.png.len);
    response.width = picture->width;
    response.height = picture->height;
    response.page = &page;
    call_send(visit->call, &response.base);
    server_finish(visit->call, NULL);
}

static bool start(Visit *visit, GError **error)
{
    const Tine__V1__ScreenshotRequest *request = visit->request;
    visit->work =
        screenshot_begin(visit->link, request->page, request->full_page, on_done, visit, error);
    return visit->work != NULL;
}

void screenshot_call_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const VisitType type = {
        .purpose = "take a screenshot of",
        .handlers.ended = visit_end,
        .start = start,
        .free_work = (GDestroyNotify)screenshot_free,
    };
    const Tine__V1__ScreenshotRequest *asked = request;
    visit_begin(daemon, call, &type, request, asked->vm, true, asked->timeout_ms);
}
