/* JSON is written by hand, since json-glib 1.6 leaves U+001F unescaped. */
#include "grpc-api/clients/cli/mcp/wire.h"

#include <stdio.h>
#include <stdlib.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "grpc-api/clients/cli/output/json.h"
#include "grpc-api/clients/cli/output/text.h"

enum {
    LINE_MIB_MAX = 16
};

bool wire_read(GString *line, GError **error)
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

G_GNUC_PRINTF(1, 2) static void wire_write(const char *format, ...)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    g_autoptr(GString) line = g_string_new("{\"jsonrpc\":\"2.0\",");
    va_list arguments;
    va_start(arguments, format);
    g_string_append_vprintf(line, format, arguments);
    va_end(arguments);
    g_string_append(line, "}\n");

    LOCK_SCOPE(&lock);
    if (!file_write(STDOUT_FILENO, line->str, line->len)) {
        text_report("cannot write to the client: %s", g_strerror(errno));
        _exit(EXIT_FAILURE);
    }
}

void wire_write_result(const Request *request, const char *members)
{
    static const char stamp[] =
        "\"resultType\":\"complete\","
        "\"_meta\":{\"io.modelcontextprotocol/serverInfo\":" SERVER_INFO "}";
    wire_write("\"id\":%s,\"result\":{%s%s%s}", request->id, members,
               request->revision && *members ? "," : "", request->revision ? stamp : "");
}

/* Where the id is not known, MCP leaves it out. JSON-RPC alone would have null. */
void wire_write_error(const Request *request, const GError *error)
{
    g_autofree char *id = request->id ? g_strdup_printf("\"id\":%s,", request->id) : NULL;
    g_autofree char *message = json_quote(error->message);
    g_autofree char *data = NULL;
    if (error->code == PROTOCOL_ERROR_REVISION) {
        g_autofree char *requested = json_quote(request->revision);
        data = g_strdup_printf(
            ",\"data\":{\"supported\":[\"" STATELESS_REVISION "\"],\"requested\":%s}", requested);
    }
    wire_write("%s\"error\":{\"code\":%d,\"message\":%s%s}", id ?: "", error->code, message,
               data ?: "");
}

void wire_write_progress(const Request *request, unsigned elapsed_s)
{
    wire_write("\"method\":\"notifications/progress\","
               "\"params\":{\"progressToken\":%s,\"progress\":%u}",
               request->progress_token, elapsed_s);
}
