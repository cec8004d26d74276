/* One line from an MCP client, read as JSON-RPC. No I/O. */
#pragma once

#include <jansson.h>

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
    json_t *root;           /* owns all the rest */
    json_t *id;             /* NULL in a notification */
    json_t *progress_token; /* or NULL */
    const char *method;     /* NULL in a response */
    json_t *params;         /* or NULL */
    const char *revision;   /* NULL unless the client is stateless */
} Request;

/* May change `line`. After a failure, `request` has its id if that could be read. Clear it in
 * either case. */
bool request_parse(Request *request, char *line, size_t size, GError **error);
void request_clear(Request *request);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Request, request_clear)

/* These borrow from `object`. They return NULL if it is NULL, or if the member is missing, null or
 * of another type. A string that holds U+0000 does not count as text. */
json_t *member_value(const json_t *object, const char *name);
json_t *member_object(const json_t *object, const char *name);
const char *member_text(const json_t *object, const char *name);
