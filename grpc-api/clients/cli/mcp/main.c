/* tine-mcp: what `tine mcp` becomes, with the same arguments. It serves until stdin ends. */
#include <stdlib.h>
#include <unistd.h>

#include "grpc-api/clients/cli/mcp/server.h"
#include "grpc-api/clients/cli/mcp/verb.h"
#include "grpc-api/clients/cli/output/text.h"

int main(int argc, char **argv)
{
    g_auto(Invocation) invocation = {0};
    if (argc < 1 || !invocation_parse(&invocation, &command_mcp, argv, NULL) ||
        invocation.wants_help) {
        text_report("this program is for 'tine mcp' to start");
        return EXIT_USAGE;
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(Guard) guard = guard_new(&invocation, &error);
    rpc_disconnect();
    if (!guard) {
        text_report("%s", error->message);
        return EXIT_FAILURE;
    }
    if (isatty(STDIN_FILENO))
        text_report("this verb is for an MCP client to start; Ctrl-D ends it");
    mcp_serve(guard);
    return EXIT_SUCCESS;
}
