/* It speaks the stateless revision, and those before it that open with `initialize`. Nothing here
 * depends on which was agreed, so no handshake is remembered. */
#include "grpc-api/clients/cli/mcp/server.h"

#include <string.h>

#include "grpc-api/clients/cli/mcp/calls.h"
#include "grpc-api/clients/cli/mcp/tools/table.h"
#include "grpc-api/clients/cli/mcp/wire.h"

#define INTRODUCTION \
    "\"capabilities\":{\"tools\":{}},\"instructions\":\"" \
    "These tools give you Linux VMs, in which you are root. A snapshot or a fork keeps memory " \
    "and running programs as well as files, and is cheap: take a snapshot before a risky step, " \
    "and try alternatives in forks. Start with `list`, which shows what you have. A VM has no " \
    "network but what the user allowed, and no tool changes that. Remove the VMs that you no " \
    "longer need.\""

#define CACHING "\"ttlMs\":0,\"cacheScope\":\"private\""

static bool initialize(const Request *request, GError **error)
{
    static const char *const known[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05",
                                        NULL};
    const char *wanted = member_text(request->params, "protocolVersion");
    if (!wanted)
        return fail_protocol(error, PROTOCOL_ERROR_PARAMS, "initialize needs a protocolVersion");
    g_autofree char *members =
        g_strdup_printf("\"protocolVersion\":\"%s\",\"serverInfo\":" SERVER_INFO "," INTRODUCTION,
                        g_strv_contains(known, wanted) ? wanted : known[0]);
    wire_write_result(request, members);
    return true;
}

static void list_tools(const Request *request)
{
    g_autoptr(GString) members = g_string_new(request->revision ? CACHING "," : "");
    g_string_append(members, "\"tools\":");
    tools_describe(members);
    wire_write_result(request, members->str);
}

static bool call_tool(Calls *calls, Request *request, GError **error)
{
    const char *name = member_text(request->params, "name") ?: "";
    const Tool *tool = tools_find(name);
    if (!tool)
        return fail_protocol(error, PROTOCOL_ERROR_PARAMS, "there is no tool named '%s'", name);
    if (member_node(request->params, "arguments") && !member_object(request->params, "arguments"))
        return fail_protocol(error, PROTOCOL_ERROR_PARAMS, "arguments must be an object");
    return calls_start(calls, tool, request, error);
}

static bool answer(Calls *calls, Request *request, GError **error)
{
    const char *method = request->method;
    if (g_str_equal(method, "tools/call"))
        return call_tool(calls, request, error);
    if (g_str_equal(method, "initialize"))
        return initialize(request, error);
    if (g_str_equal(method, "server/discover") && request->revision)
        wire_write_result(request, "\"supportedVersions\":[\"" STATELESS_REVISION "\"]," CACHING
                                   "," INTRODUCTION);
    else if (g_str_equal(method, "tools/list"))
        list_tools(request);
    else if (g_str_equal(method, "ping"))
        wire_write_result(request, "");
    else
        return fail_protocol(error, PROTOCOL_ERROR_METHOD, "there is no method '%s'", method);
    return true;
}

static bool take_line(Calls *calls, GString *line, Request *request, GError **error)
{
    if (strspn(line->str, " \t\r") == line->len)
        return true;
    if (!request_parse(request, line->str, line->len, error))
        return false;
    if (request->id)
        return answer(calls, request, error);
    g_autofree char *cancelled = member_id(request->params, "requestId");
    if (cancelled && g_str_equal(request->method, "notifications/cancelled"))
        calls_cancel(calls, cancelled);
    return true;
}

void mcp_serve(Guard *guard)
{
    g_autoptr(Calls) calls = calls_new(guard);
    g_autoptr(GString) line = g_string_new(NULL);
    for (GError *error = NULL; wire_read(line, &error); g_clear_error(&error)) {
        g_auto(Request) request = {0};
        if (error || !take_line(calls, line, &request, &error))
            wire_write_error(&request, error);
    }
}
