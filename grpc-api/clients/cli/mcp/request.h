/* One line from an MCP client, read as JSON-RPC. No I/O. */
#pragma once

#include <json-glib/json-glib.h>

#include "cow-store/base/error.h"

/* The revision of MCP in which each request names its revision, and there is no handshake. */
#define STATELESS_REVISION "2026-07-28"

/* The domain of errors that become JSON-RPC's, with its codes. */
#define PROTOCOL_ERROR protocol_error_quark()
GQuark protocol_error_quark(void);

typedef enum {
    PROTOCOL_ERROR_PARSE = -32700,
    PROTOCOL_ERROR_REQUEST = -32600,
    PROTOCOL_ERROR_METHOD = -32601,
    PROTOCOL_ERROR_PARAMS = -32602,
    PROTOCOL_ERROR_INTERNAL = -32603,
    PROTOCOL_ERROR_REVISION = -32022,
} ProtocolError;

/* Sets `*error`, and returns false. */
#define fail_protocol(error, ...) (g_set_error(error, PROTOCOL_ERROR, __VA_ARGS__), false)

typedef struct {
    JsonNode *root;
    char *id;             /* as JSON; NULL in a notification */
    char *progress_token; /* as JSON, or NULL */
    const char *method;   /* NULL in a response */
    JsonObject *params;   /* or NULL */
    const char *revision; /* NULL unless the client is stateless */
    bool has_nul;         /* some string had one, and was cut short there */
} Request;

/* May change `line`. After a failure, `request` has its id if that could be read. Clear it in
 * either case. */
bool request_parse(Request *request, char *line, size_t size, GError **error);
void request_clear(Request *request);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Request, request_clear)

/* These return NULL if `object` is, or if the member is missing or of another type. */
JsonNode *member_node(JsonObject *object, const char *name);
JsonObject *member_object(JsonObject *object, const char *name);
const char *member_text(JsonObject *object, const char *name);

/* A string or an integer, as JSON. Free with g_free(). */
char *member_id(JsonObject *object, const char *name);
