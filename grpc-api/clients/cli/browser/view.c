/* view: a browser's page, live. The serving is left to tine-view, so that no other verb pays for
 * loading an HTTP library. */
#include <unistd.h>

#include "images/programs/program.h"
#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/browser/browser.h"
#include "grpc-api/clients/cli/verbs/verbs.h"

static bool port_parse(const char *text, uint64_t *port, GError **error)
{
    return number_parse(text, 1, UINT16_MAX, port, error);
}

static bool on_event(const void *event, void *rpc, GError **error)
{
    rpc_close_input(rpc);
    return true;
}

/* Whatever is wrong is then said in the terminal, and no address is printed that shows nothing. */
static bool view_try(char *vm, char *page, GError **error)
{
    Tine__V1__ViewRequest request = TINE__V1__VIEW_REQUEST__INIT;
    request.vm = vm;
    request.page = page;
    request.wake = true;
    g_auto(Rpc) rpc = {.receive = on_event, .data = &rpc};
    return rpc_open(&rpc, BROWSER, "View", &request.base, error) && rpc_finish(&rpc, error);
}

static bool view_run(Invocation *invocation, GError **error)
{
    char *vm = invocation->arguments[0];
    char *page = invocation_text(invocation, "page");
    g_autofree char *program = program_find_own("tine-view", error);
    if (!program || !view_try(vm, page, error))
        return false;
    rpc_disconnect();

    g_autofree char *port = g_strdup_printf("%u", (unsigned)invocation_number(invocation, "port"));
    execl(program, program, vm, page, port, invocation_has(invocation, "json") ? "json" : "text",
          NULL);
    return fail_errno(error, "cannot run %s", program);
}

const Command command_view = {
    .name = "view",
    .arguments = "VM",
    .summary = "Serve the page of a VM's browser live, with keyboard and mouse",
    .example = "tine view web",
    .options = OPTIONS(OPTION_PAGE,
                       OPTION("port", 0, "N", "Of 127.0.0.1, in place of any free one", port_parse),
                       &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = view_run,
};
