#include "grpc-api/server/browser/visit.h"

#include "grpc-api/server/errand.h"

enum {
    /* Generous: it is for a page that hangs, not for one that is emulated on a busy host. */
    DEFAULT_TIMEOUT_MS = 120 * 1000,
};

void visit_note_answer(Visit *visit)
{
    if (visit->timer)
        g_source_destroy(visit->timer);
    g_clear_pointer(&visit->timer, g_source_unref);
}

static void visit_free(void *data)
{
    Visit *visit = data;
    visit_note_answer(visit);
    if (visit->work)
        visit->type->free_work(visit->work);
    g_clear_pointer(&visit->link, link_unref);
    message_free(visit->request);
    g_free(visit->vm);
    g_free(visit);
}

void visit_end(Call *call, const GError *error, void *data)
{
    visit_free(data);
}

void visit_fail(const GError *error, void *data)
{
    Visit *visit = data;
    g_autoptr(GError) explained = g_error_copy(error);
    fail_context(&explained, "cannot %s '%s'", visit->type->purpose, visit->vm);
    server_finish(visit->call, explained);
}

static gboolean on_timeout(void *data)
{
    Visit *visit = data;
    g_autoptr(GError) error = NULL;
    fail(&error, TINE_ERROR_TIMEOUT,
         "its browser gave no answer in %g s; a script or a dialog may be holding the page",
         (double)visit->timeout_ms / 1000);
    visit_fail(error, visit);
    return G_SOURCE_REMOVE;
}

static bool visit_find_link(void *data, Engine *engine, Task *task, GError **error)
{
    Visit *visit = data;
    visit->link = engine_link(engine, visit->vm, visit->wake, task, error);
    return visit->link != NULL;
}

static void visit_open(void *data, Call *call)
{
    Visit *visit = data;
    visit->call = call;
    server_hand_over(call, &visit->type->handlers, visit);
    visit->timer = g_timeout_source_new(MIN(visit->timeout_ms, G_MAXUINT));
    g_source_set_callback(visit->timer, on_timeout, visit, NULL);
    g_source_attach(visit->timer, visit->daemon->context);

    g_autoptr(GError) error = NULL;
    if (!visit->type->start(visit, &error))
        visit_fail(error, visit);
}

void visit_begin(Daemon *daemon, Call *call, const VisitType *type, const ProtobufCMessage *request,
                 const char *vm, bool wake, uint64_t timeout_ms)
{
    static const ErrandType lookup = {visit_find_link, visit_open, visit_free};
    Visit *visit = g_new(Visit, 1);
    *visit = (Visit){
        .type = type,
        .daemon = daemon,
        .request = message_copy(request),
        .vm = g_strdup(vm),
        .wake = wake,
        .timeout_ms = timeout_ms ?: DEFAULT_TIMEOUT_MS,
        .link = engine_link_if_ready(daemon->engine, vm),
    };
    if (visit->link)
        visit_open(visit, call);
    else
        errand_start(daemon, call, &lookup, NULL, visit);
}

Tine__V1__BrowserPage tab_to_api(const Tab *tab)
{
    Tine__V1__BrowserPage page = TINE__V1__BROWSER_PAGE__INIT;
    page.id = tab->id;
    page.url = tab->url;
    page.title = tab->title;
    return page;
}
