/* tine.v1.Branches */
#include "grpc-api/server/branches/methods.h"

typedef bool (*ServeFunc)(Engine *engine, const void *request, Errand *errand, Task *task,
                          GError **error);

typedef struct {
    ServeFunc serve;
    ProtobufCMessage *request;
    Errand *errand;
} Serving;

static bool serving_work(void *data, Engine *engine, Task *task, GError **error)
{
    Serving *serving = data;
    return serving->serve(engine, serving->request, serving->errand, task, error);
}

static void serving_free(void *serving)
{
    message_free(((Serving *)serving)->request);
    g_free(serving);
}

static void serving_succeeded(void *serving, Call *call)
{
    server_finish(call, NULL);
    serving_free(serving);
}

static void serving_begin(Daemon *daemon, Call *call, ServeFunc serve, const void *request)
{
    static const ErrandType type = {serving_work, serving_succeeded, serving_free};
    Serving *serving = g_new(Serving, 1);
    *serving = (Serving){serve, message_copy(request), NULL};
    errand_start_sending(daemon, call, &type, NULL, serving, &serving->errand);
}

static void diff_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    serving_begin(daemon, call, diff_serve, request);
}

static void patch_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    serving_begin(daemon, call, patch_serve, request);
}

static void extract_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    serving_begin(daemon, call, extract_serve, request);
}

const Method branches_methods[] = {
    {.name = "Diff", .begin = diff_begin},
    {.name = "Patch", .begin = patch_begin},
    {.name = "Extract", .begin = extract_begin},
    {"Explore", answer_in_turn, .answer = explore_answer},
    {"Bisect", answer_in_turn, .answer = bisect_answer},
    {0},
};
