/* mcp: tools for an agent. This executes tine-mcp, which parses the same arguments. */
#include <unistd.h>

#include "grpc-api/clients/cli/arguments/options.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "images/programs/program.h"

static bool mcp_run(Invocation *invocation, GError **error)
{
    g_autofree char *program = program_find_own("tine-mcp", error);
    if (!program)
        return false;
    execv(program, invocation->argv);
    return fail_errno(error, "cannot run %s", program);
}

const Command command_mcp = {
    .name = "mcp",
    .arguments = "[REF...]",
    .summary = "Serve an agent over MCP on stdio, with only the REFs and what it makes",
    .example = "tine mcp dev --allow github.com:443 --label agent=assistant",
    .options = OPTIONS(OPTION_LABEL("Give it all that has this label, and label what it makes"),
                       POLICY_OPTIONS, SCHEDULE_OPTIONS),
    .most_arguments = SIZE_MAX,
    .run = mcp_run,
};
