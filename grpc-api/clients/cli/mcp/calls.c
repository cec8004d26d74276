/* Each call has a thread, and so its own connection to the engine. A tool is then straight-line
 * code, to cancel it is to hang up, and an engine that restarts between calls is not noticed. */
#include "grpc-api/clients/cli/mcp/calls.h"

#include "engine/host/io/loop.h"
#include "cow-store/base/scope.h"
#include "grpc-api/clients/cli/mcp/wire.h"

enum {
    CALLS_MAX = 64,
    KEPT_OUTPUT_BYTES = 4 * OUTPUT_BYTES_MAX,
    PROGRESS_PERIOD_S = 2,
};

struct Calls {
    Guard *guard;
    Pager *pager;

    pthread_mutex_t lock;
    pthread_cond_t thread_ended;
    GHashTable *awaited; /* the Workers whose answers are still wanted, by id */
    unsigned threads;
};

typedef struct {
    Calls *calls;
    const Tool *tool;
    Request request;
    GMainContext *context;
    unsigned elapsed_s;
} Worker;

Calls *calls_new(Guard *guard)
{
    Calls calls = {
        .guard = guard,
        .pager = pager_new(KEPT_OUTPUT_BYTES),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .thread_ended = PTHREAD_COND_INITIALIZER,
        .awaited = g_hash_table_new(g_str_hash, g_str_equal),
    };
    return g_memdup2(&calls, sizeof calls);
}

static void hang_up(void *unused)
{
    rpc_hang_up();
}

static gboolean worker_cancel(void *id, void *worker, void *unused)
{
    loop_post(((Worker *)worker)->context, hang_up, NULL);
    return true;
}

void calls_cancel(Calls *calls, const char *id)
{
    LOCK_SCOPE(&calls->lock);
    Worker *worker = g_hash_table_lookup(calls->awaited, id);
    if (worker)
        worker_cancel(NULL, worker, NULL);
    g_hash_table_remove(calls->awaited, id);
}

static void calls_end(Calls *calls)
{
    LOCK_SCOPE(&calls->lock);
    g_hash_table_foreach_remove(calls->awaited, worker_cancel, NULL);
    while (calls->threads > 0)
        pthread_cond_wait(&calls->thread_ended, &calls->lock);
}

void calls_free(Calls *calls)
{
    calls_end(calls);
    g_hash_table_unref(calls->awaited);
    pager_free(calls->pager);
    g_free(calls);
}

/* False if it was cancelled. Otherwise it no longer can be. */
static bool worker_claim_answer(Worker *worker)
{
    Calls *calls = worker->calls;
    LOCK_SCOPE(&calls->lock);
    return g_hash_table_lookup(calls->awaited, worker->request.id) == worker &&
           g_hash_table_remove(calls->awaited, worker->request.id);
}

/* A client may take this as a reason to wait longer. */
static gboolean worker_report(void *data)
{
    Worker *worker = data;
    worker->elapsed_s += PROGRESS_PERIOD_S;
    wire_write_progress(&worker->request, worker->elapsed_s);
    return G_SOURCE_CONTINUE;
}

static void worker_answer(Worker *worker)
{
    Calls *calls = worker->calls;
    g_autoptr(GMainContextPusher) pusher = g_main_context_pusher_new(worker->context);
    if (worker->request.progress_token) {
        g_autoptr(GSource) timer = g_timeout_source_new(PROGRESS_PERIOD_S * 1000);
        g_source_set_callback(timer, worker_report, worker, NULL);
        g_source_attach(timer, worker->context);
    }
    g_autofree char *result = tool_run(worker->tool, &worker->request, calls->guard, calls->pager);
    rpc_disconnect();
    if (worker_claim_answer(worker))
        wire_write_result(&worker->request, result);
}

static void *worker_run(void *data)
{
    Worker *worker = data;
    Calls *calls = worker->calls;
    worker_answer(worker);
    g_main_context_unref(worker->context);
    request_clear(&worker->request);
    g_free(worker);

    LOCK_SCOPE(&calls->lock);
    calls->threads--;
    pthread_cond_signal(&calls->thread_ended);
    return NULL;
}

bool calls_start(Calls *calls, const Tool *tool, Request *request, GError **error)
{
    LOCK_SCOPE(&calls->lock);
    if (g_hash_table_contains(calls->awaited, request->id))
        return fail_protocol(error, PROTOCOL_ERROR_REQUEST, "a call with this id is under way");
    if (g_hash_table_size(calls->awaited) == CALLS_MAX)
        return fail_protocol(error, PROTOCOL_ERROR_INTERNAL,
                             "%d calls are under way; wait for one to end", CALLS_MAX);
    Worker *worker = g_new(Worker, 1);
    *worker = (Worker){calls, tool, *request, g_main_context_new(), 0};
    *request = (Request){0};
    g_hash_table_insert(calls->awaited, worker->request.id, worker);
    calls->threads++;
    g_thread_unref(g_thread_new(tool->name, worker_run, worker));
    return true;
}
