/* tine-mcp: the MCP server that `tine mcp` executes, with the same arguments. It serves tools over
 * stdin and stdout, one JSON-RPC message a line, until stdin ends.
 *
 * It speaks the stateless revision of MCP, and the earlier ones that open with `initialize`.
 * Nothing here depends on which one was agreed, so no handshake is remembered.
 *
 * The main thread reads requests, and never waits for a tool. Each tool call gets a worker thread,
 * with its own connection to the engine. So a tool is straight-line code, closing that connection
 * cancels it, and the engine may restart between calls. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/host/io/loop.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/mcp/tools/tool.h"

#define INSTRUCTIONS \
    "These tools give you Linux VMs, in which you are root. A snapshot or a fork keeps memory " \
    "and running programs as well as files, and is cheap: take a snapshot before a risky step, " \
    "and try alternatives in forks. Start with `list`, which shows what you have. A VM has no " \
    "network but what the user allowed, and no tool changes that. Remove the VMs that you no " \
    "longer need."

enum {
    LINE_MIB_MAX = 16,
    CALLS_MAX = 64,
    KEPT_OUTPUT_BYTES = 4 * OUTPUT_BYTES_MAX,
    PROGRESS_PERIOD_S = 2,
};

static const Tool *const tools[] = {
    &tool_list,       &tool_create, &tool_exec,        &tool_read_file, &tool_write_file,
    &tool_snapshot,   &tool_fork,   &tool_rollback,    &tool_diff,      &tool_explore,
    &tool_screenshot, &tool_remove, &tool_read_output,
};

typedef struct {
    Permissions *permissions;
    Pager *pager;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t thread_ended;
    GQueue pending; /* the Workers whose answers are still wanted */
    unsigned threads;
} Server;

typedef struct {
    Server *server;
    const Tool *tool;
    Request request;
    GMainContext *context;
    unsigned elapsed_s;
} Worker;

/* Messages. Any thread may send. Each function takes over the JSON that it is given. */

/* Returns false at the end of stdin. A line that is too long is skipped, and sets `error`. */
static bool line_read(GString *line, GError **error)
{
    g_string_truncate(line, 0);
    size_t size = 0;
    int byte;
    while ((byte = getchar_unlocked()) != EOF && byte != '\n')
        if (++size <= LINE_MIB_MAX << 20)
            g_string_append_c(line, (char)byte);
    if (size > line->len)
        g_set_error(error, PROTOCOL_ERROR, PROTOCOL_ERROR_REQUEST, "the message is over %d MiB",
                    LINE_MIB_MAX);
    return byte != EOF || size > 0;
}

static void message_send(json_t *message)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    json_object_set_new(message, "jsonrpc", json_string("2.0"));
    g_autofree char *line = json_dumps(message, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(message);

    LOCK_SCOPE(&lock);
    if (!file_write(STDOUT_FILENO, line, strlen(line)) || !file_write(STDOUT_FILENO, "\n", 1)) {
        text_report("cannot write to the client: %s", g_strerror(errno));
        _exit(EXIT_FAILURE);
    }
}

static json_t *server_info(void)
{
    return json_pack("{s:s, s:s}", "name", "tine", "version", TINE_VERSION);
}

static void result_send(const Request *request, json_t *result)
{
    if (request->revision)
        json_object_update_new(result,
                               json_pack("{s:s, s:{s:o}}", "resultType", "complete", "_meta",
                                         "io.modelcontextprotocol/serverInfo", server_info()));
    message_send(json_pack("{s:O, s:o}", "id", request->id, "result", result));
}

/* Where the id is not known, MCP leaves it out. JSON-RPC alone would have null. */
static void error_send(const Request *request, const GError *error)
{
    json_t *data = NULL;
    if (error->code == PROTOCOL_ERROR_REVISION)
        data = json_pack("{s:[s], s:s}", "supported", STATELESS_REVISION, "requested",
                         request->revision);
    message_send(json_pack("{s:O*, s:{s:i, s:s, s:o*}}", "id", request->id, "error", "code",
                           error->code, "message", error->message, "data", data));
}

/* Workers */

/* A client may take this as a reason to wait longer. */
static gboolean worker_report_progress(void *data)
{
    Worker *worker = data;
    worker->elapsed_s += PROGRESS_PERIOD_S;
    message_send(json_pack("{s:s, s:{s:O, s:i}}", "method", "notifications/progress", "params",
                           "progressToken", worker->request.progress_token, "progress",
                           (int)worker->elapsed_s));
    return G_SOURCE_CONTINUE;
}

/* False if the call was cancelled. Otherwise it no longer can be. */
static bool worker_claim_answer(Worker *worker)
{
    LOCK_SCOPE(&worker->server->lock);
    return g_queue_remove(&worker->server->pending, worker);
}

static void worker_answer(Worker *worker)
{
    const Server *server = worker->server;
    g_autoptr(GMainContextPusher) pusher = g_main_context_pusher_new(worker->context);
    if (worker->request.progress_token) {
        g_autoptr(GSource) timer = g_timeout_source_new(PROGRESS_PERIOD_S * 1000);
        g_source_set_callback(timer, worker_report_progress, worker, NULL);
        g_source_attach(timer, worker->context);
    }
    json_t *arguments = member_object(worker->request.params, "arguments");
    json_t *result = tool_run(worker->tool, arguments, server->permissions, server->pager);
    rpc_disconnect();
    if (worker_claim_answer(worker))
        result_send(&worker->request, result);
    else
        json_decref(result);
}

static void *worker_run(void *data)
{
    Worker *worker = data;
    Server *server = worker->server;
    worker_answer(worker);
    g_main_context_unref(worker->context);
    request_clear(&worker->request);
    g_free(worker);

    LOCK_SCOPE(&server->lock);
    server->threads--;
    pthread_cond_signal(&server->thread_ended);
    return NULL;
}

/* With the lock held. */
static Worker *worker_find(const Server *server, const json_t *id)
{
    for (GList *link = server->pending.head; link; link = link->next)
        if (json_equal(((Worker *)link->data)->request.id, id))
            return link->data;
    return NULL;
}

/* Takes over what is in `request`, unless it fails. */
static bool worker_start(Server *server, const Tool *tool, Request *request, GError **error)
{
    LOCK_SCOPE(&server->lock);
    if (worker_find(server, request->id))
        return fail_protocol(error, PROTOCOL_ERROR_REQUEST, "a call with this id is under way");
    if (server->pending.length == CALLS_MAX)
        return fail_protocol(error, PROTOCOL_ERROR_INTERNAL,
                             "%d calls are under way; wait for one to end", CALLS_MAX);
    Worker *worker = g_new(Worker, 1);
    *worker = (Worker){server, tool, *request, g_main_context_new(), 0};
    *request = (Request){0};
    g_queue_push_tail(&server->pending, worker);
    server->threads++;
    g_thread_unref(g_thread_new(tool->name, worker_run, worker));
    return true;
}

static void on_cancel(void *unused)
{
    rpc_cancel_all();
}

/* The call with that id, if there is one, stops and gives no answer. */
static void worker_cancel(Server *server, const json_t *id)
{
    LOCK_SCOPE(&server->lock);
    Worker *worker = worker_find(server, id);
    if (g_queue_remove(&server->pending, worker))
        loop_post(worker->context, on_cancel, NULL);
}

/* Cancels them all, and waits for their threads to end. */
static void workers_stop(Server *server)
{
    LOCK_SCOPE(&server->lock);
    for (Worker *worker; (worker = g_queue_pop_head(&server->pending));)
        loop_post(worker->context, on_cancel, NULL);
    while (server->threads > 0)
        pthread_cond_wait(&server->thread_ended, &server->lock);
}

/* MCP's methods */

static bool initialize(const Request *request, GError **error)
{
    static const char *const known[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05",
                                        NULL};
    const char *wanted = member_text(request->params, "protocolVersion");
    if (!wanted)
        return fail_protocol(error, PROTOCOL_ERROR_PARAMS, "initialize needs a protocolVersion");
    const char *agreed = g_strv_contains(known, wanted) ? wanted : known[0];
    result_send(request,
                json_pack("{s:s, s:o, s:{s:{}}, s:s}", "protocolVersion", agreed, "serverInfo",
                          server_info(), "capabilities", "tools", "instructions", INSTRUCTIONS));
    return true;
}

/* For the results that a stateless client might otherwise cache. */
static void uncached_result_send(const Request *request, json_t *result)
{
    if (request->revision)
        json_object_update_new(result,
                               json_pack("{s:i, s:s}", "ttlMs", 0, "cacheScope", "private"));
    result_send(request, result);
}

static void discover(const Request *request)
{
    uncached_result_send(request, json_pack("{s:[s], s:{s:{}}, s:s}", "supportedVersions",
                                            STATELESS_REVISION, "capabilities", "tools",
                                            "instructions", INSTRUCTIONS));
}

static void list_tools(const Request *request)
{
    json_t *list = json_array();
    for (size_t i = 0; i < G_N_ELEMENTS(tools); i++)
        json_array_append_new(list, tool_describe(tools[i]));
    uncached_result_send(request, json_pack("{s:o}", "tools", list));
}

static bool call_tool(Server *server, Request *request, GError **error)
{
    const char *name = member_text(request->params, "name") ?: "";
    if (member_value(request->params, "arguments") && !member_object(request->params, "arguments"))
        return fail_protocol(error, PROTOCOL_ERROR_PARAMS, "arguments must be an object");
    for (size_t i = 0; i < G_N_ELEMENTS(tools); i++)
        if (g_str_equal(tools[i]->name, name))
            return worker_start(server, tools[i], request, error);
    return fail_protocol(error, PROTOCOL_ERROR_PARAMS, "there is no tool named '%s'", name);
}

static bool answer(Server *server, Request *request, GError **error)
{
    const char *method = request->method;
    if (g_str_equal(method, "tools/call"))
        return call_tool(server, request, error);
    if (g_str_equal(method, "initialize"))
        return initialize(request, error);
    if (g_str_equal(method, "server/discover") && request->revision)
        discover(request);
    else if (g_str_equal(method, "tools/list"))
        list_tools(request);
    else if (g_str_equal(method, "ping"))
        result_send(request, json_object());
    else
        return fail_protocol(error, PROTOCOL_ERROR_METHOD, "there is no method '%s'", method);
    return true;
}

static bool handle_line(Server *server, GString *line, Request *request, GError **error)
{
    if (strspn(line->str, " \t\r") == line->len)
        return true;
    if (!request_parse(request, line->str, line->len, error))
        return false;
    if (request->id)
        return answer(server, request, error);
    if (g_strcmp0(request->method, "notifications/cancelled") == 0)
        worker_cancel(server, member_value(request->params, "requestId"));
    return true;
}

static void serve(Permissions *permissions)
{
    g_autoptr(Pager) pager = pager_new(KEPT_OUTPUT_BYTES);
    Server server = {permissions, pager, .lock = PTHREAD_MUTEX_INITIALIZER,
                     .thread_ended = PTHREAD_COND_INITIALIZER};
    g_autoptr(GString) line = g_string_new(NULL);
    for (GError *error = NULL; line_read(line, &error); g_clear_error(&error)) {
        g_auto(Request) request = {0};
        if (error || !handle_line(&server, line, &request, &error))
            error_send(&request, error);
    }
    workers_stop(&server);
}

int main(int argc, char **argv)
{
    g_auto(Invocation) invocation = {0};
    if (argc < 1 || !invocation_parse(&invocation, &command_mcp, argv, NULL) ||
        invocation.wants_help) {
        text_report("this program is for 'tine mcp' to start");
        return EXIT_USAGE;
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(Permissions) permissions = permissions_new(&invocation, &error);
    rpc_disconnect();
    if (!permissions) {
        text_report("%s", error->message);
        return EXIT_FAILURE;
    }
    if (isatty(STDIN_FILENO))
        text_report("this verb is for an MCP client to start; Ctrl-D ends it");
    serve(permissions);
    return EXIT_SUCCESS;
}
