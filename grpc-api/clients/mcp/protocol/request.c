#include "grpc-api/clients/mcp/protocol/request.h"

#include <string.h>

#include "images/formats/json.h"

#define META_REVISION "io.modelcontextprotocol/protocolVersion"
#define META_CAPABILITIES "io.modelcontextprotocol/clientCapabilities"

GQuark protocol_error_quark(void)
{
    return g_quark_from_static_string("mcp-error");
}

json_t *member_value(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

json_t *member_object(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_object(value) ? value : NULL;
}

const char *member_text(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static json_t *member_id(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_integer(value) || json_is_string(value) ? value : NULL;
}

static bool request_read_meta(Request *request, GError **error)
{
    json_t *meta = member_object(request->params, "_meta");
    request->progress_token = member_id(meta, "progressToken");
    if (!member_value(meta, META_REVISION))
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
    *request = (Request){.root = untrusted_json_parse(line, size, 0)};
    if (!request->root)
        return fail_protocol(error, PROTOCOL_ERROR_PARSE,
                             "the message is not JSON, or is too complex");
    if (!json_is_object(request->root))
        return fail_protocol(error, PROTOCOL_ERROR_REQUEST, "a message must be a single object");

    json_t *message = request->root;
    request->method = member_text(message, "method");
    if (!request->method && (member_value(message, "result") || member_value(message, "error")))
        return true;
    request->id = member_id(message, "id");
    request->params = member_object(message, "params");
    if (!request->id && json_object_get(message, "id"))
        return fail_protocol(error, PROTOCOL_ERROR_REQUEST, "an id must be a string or an integer");
    if (!request->method || g_strcmp0(member_text(message, "jsonrpc"), "2.0") != 0)
        return fail_protocol(error, PROTOCOL_ERROR_REQUEST,
                             "a message must have a method, and 2.0 as its jsonrpc");
    if (!request->id)
        return true; /* a notification gets no answer, whatever is wrong in it */
    if (!request->params && member_value(message, "params"))
        return fail_protocol(error, PROTOCOL_ERROR_PARAMS, "params must be an object");
    return request_read_meta(request, error);
}

void request_clear(Request *request)
{
    g_clear_pointer(&request->root, json_decref);
}
