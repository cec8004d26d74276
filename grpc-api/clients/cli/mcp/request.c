#include "grpc-api/clients/cli/mcp/request.h"

#include <inttypes.h>
#include <string.h>

#include "cow-store/base/json-screen.h"
#include "grpc-api/clients/cli/output/json.h"

#define META_REVISION "io.modelcontextprotocol/protocolVersion"
#define META_CAPABILITIES "io.modelcontextprotocol/clientCapabilities"

GQuark protocol_error_quark(void)
{
    return g_quark_from_static_string("mcp-error");
}

JsonNode *member_node(JsonObject *object, const char *name)
{
    JsonNode *node = object ? json_object_get_member(object, name) : NULL;
    return node && !JSON_NODE_HOLDS_NULL(node) ? node : NULL;
}

JsonObject *member_object(JsonObject *object, const char *name)
{
    JsonNode *node = member_node(object, name);
    return node && JSON_NODE_HOLDS_OBJECT(node) ? json_node_get_object(node) : NULL;
}

const char *member_text(JsonObject *object, const char *name)
{
    JsonNode *node = member_node(object, name);
    return node && json_node_get_value_type(node) == G_TYPE_STRING ? json_node_get_string(node)
                                                                   : NULL;
}

char *member_id(JsonObject *object, const char *name)
{
    JsonNode *node = member_node(object, name);
    if (node && json_node_get_value_type(node) == G_TYPE_INT64)
        return g_strdup_printf("%" PRId64, json_node_get_int(node));
    const char *text = member_text(object, name);
    return text ? json_quote(text) : NULL;
}

/* json-glib does not tell, and half a command or half a file is worse than none. */
static bool json_has_nul(const char *text, size_t size)
{
    static const char escape[] = "\\u0000";
    for (size_t i = 0; i + strlen(escape) <= size; i += text[i] == '\\' ? 2 : 1)
        if (text[i] == '\\' && memcmp(text + i, escape, strlen(escape)) == 0)
            return true;
    return false;
}

static JsonNode *json_parse(char *text, size_t size)
{
    g_autoptr(JsonParser) parser = json_parser_new_immutable();
    bool parsed = json_screen(text, size) && g_utf8_validate_len(text, size, NULL) &&
                  json_parser_load_from_data(parser, text, (gssize)size, NULL);
    return parsed ? json_parser_steal_root(parser) : NULL;
}

static bool request_read_meta(Request *request, GError **error)
{
    JsonObject *meta = member_object(request->params, "_meta");
    request->progress_token = member_id(meta, "progressToken");
    if (!member_node(meta, META_REVISION))
        return true;
    request->revision = member_text(meta, META_REVISION);
    if (request->revision && !g_str_equal(request->revision, STATELESS_REVISION))
        return fail_protocol(error, PROTOCOL_ERROR_REVISION, "unsupported protocol version");
    if (!request->revision || !member_object(meta, META_CAPABILITIES))
        return fail_protocol(error, PROTOCOL_ERROR_PARAMS,
                             "_meta must have a protocol version and the client's capabilities");
    return true;
}

bool request_parse(Request *request, char *line, size_t size, GError **error)
{
    *request = (Request){.root = json_parse(line, size), .has_nul = json_has_nul(line, size)};
    if (!request->root)
        return fail_protocol(error, PROTOCOL_ERROR_PARSE,
                             "the message is not JSON, or is too complex");
    if (!JSON_NODE_HOLDS_OBJECT(request->root))
        return fail_protocol(error, PROTOCOL_ERROR_REQUEST, "a message must be a single object");

    JsonObject *message = json_node_get_object(request->root);
    request->method = member_text(message, "method");
    if (!request->method && (member_node(message, "result") || member_node(message, "error")))
        return true;
    request->id = member_id(message, "id");
    request->params = member_object(message, "params");
    if (!request->id && json_object_has_member(message, "id"))
        return fail_protocol(error, PROTOCOL_ERROR_REQUEST, "an id must be a string or an integer");
    if (!request->method || g_strcmp0(member_text(message, "jsonrpc"), "2.0") != 0)
        return fail_protocol(error, PROTOCOL_ERROR_REQUEST,
                             "a message must have a method, and 2.0 as its jsonrpc");
    if (!request->id)
        return true; /* a notification gets no answer, whatever is wrong in it */
    if (!request->params && member_node(message, "params"))
        return fail_protocol(error, PROTOCOL_ERROR_PARAMS, "params must be an object");
    return request_read_meta(request, error);
}

void request_clear(Request *request)
{
    g_clear_pointer(&request->root, json_node_unref);
    g_clear_pointer(&request->id, g_free);
    g_clear_pointer(&request->progress_token, g_free);
}
