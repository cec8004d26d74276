/* The lines on stdin and stdout. Calls block. Any thread may write. */
#pragma once

#include "grpc-api/clients/cli/mcp/request.h"

#define SERVER_INFO "{\"name\":\"tine\",\"version\":\"" TINE_VERSION "\"}"

/* Returns false at the end. A line that is too long is passed over, and sets `error`. */
bool wire_read(GString *line, GError **error);

/* `members` is JSON, without the braces. */
void wire_write_result(const Request *request, const char *members);

/* `error` is a PROTOCOL_ERROR. */
void wire_write_error(const Request *request, const GError *error);

void wire_write_progress(const Request *request, unsigned elapsed_s);
